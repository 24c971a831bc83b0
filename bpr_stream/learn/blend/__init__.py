"""The last stage of the kind `context`: it gathers a user's candidates and describes them, for learner and ranker.

workspace     the buffers, and what is worked out once for each user
taste         the attributes that a user favours, and an item's likeness to them
candidates    where candidates come from
features      what is known of a candidate and of its user
"""
