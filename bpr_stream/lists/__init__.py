"""Makes top-N lists from a model. `make` leads from a query to its items, and every caller goes through it.

`ranker` applies a list's rules to the order that one of the `scorers` gives. `eligibility` says which items may be
listed, `arms` who gets which list in an experiment, and `shards` what is needed from other shards.
"""
