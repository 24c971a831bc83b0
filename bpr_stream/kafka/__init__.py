"""Reads from Kafka and writes to it.

client           creates clients from the settings, and describes topics
consumer         reads topics, starting at a checkpoint's offsets
cursor           the position in one topic, and that topic's health
merge            puts the partitions' records in time order
gaps             finds records that were lost before they were read
election         assigns shards to trainers through a consumer group
producer         sends events and control messages
catalogue_topic  reads a catalogue topic to its end, and sends it items
partitioner      computes a user's partition
sample           fetches a topic's latest records, for `doctor`
"""
