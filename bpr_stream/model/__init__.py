"""The model's state, which the trainer and the reader both hold.

model         all of it in one object, and how a batch changes it
batch         one step of a model: some events or some control messages
feed_entry    a batch as it travels from the trainer to a replica
facts         all that follows from the events with no learning, and the kernel that keeps it up
history, trend, neighbours, leaders, influence     the facts, one to a file
baskets       what is bought together: the latest baskets, and each item's partners
exposure, tally      what is kept of impressions, and each user's counts by one rule of fatigue
control       what hide, show, erase and merge do, and catalogue updates
catalogue, markets      the items' fields, and the value that each user's lists must match
attributes    the fields' values as the model learns from them, with each one's count and best items
hidden, aliases, eviction      hidden items, merged ids, and who leaves a full model
blend_schema  the names of the blend's features and gates
user_vector   a user's vector, from those of their latest items and a small shared network
table, ids, change_log  the containers: arrays that know their changed rows, ids to rows, and recent changes
"""
