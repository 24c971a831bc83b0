"""Follows the model in Redis and publishes its lists. The reader needs no Kafka and learns nothing.

`service` takes the lists over and reads the feed. `scheduler` decides which `list_set` writes next.
"""
