"""A log in, a comparison out: the production learner and ranker beside strong baselines."""
