"""The last stage of `context`: a user in, candidates and their features out. Learner and ranker both use it."""
