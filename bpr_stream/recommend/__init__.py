"""Ranks items into top-N lists.

rank          the ranker of each kind of model
exact         the exact search over every item, by the factors alone
cross_shard   the lists that need what several shards know
"""
