"""The last stage of the kind `context`: it gathers a user's candidates and describes them, for learner and ranker.

workspace     the buffers, and what is worked out once for each user
visit         a guest's events, counted in copies of their items' records
reach         the items that neighbours lead to, in one hop or two
taste         the attributes that a user favours, and an item's likeness to them
candidates    where candidates come from
packed_head   a quick first pass over the most popular items, for a batch of users
features      what is known of a candidate and of its user
details       what only the hidden layer knows of them
layer         the hidden layer's scores
"""
