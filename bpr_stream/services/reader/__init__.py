"""The reader, which follows the model in Redis and publishes its lists. It needs no Kafka and learns nothing.

service       taking over the lists, and the path of an event from the feed to its user's list
replica       the reader's copy of the model
scheduler, user_queue   what is written next, and the users who wait
context       what every kind of list needs
user_lists, trending_list, similar_lists     the three kinds of list
refresh       the background work that keeps idle lists right
"""
