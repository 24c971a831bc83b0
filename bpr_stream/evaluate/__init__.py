"""Compares the production learner and ranker with strong baselines, on a log of events.

comparison     runs the whole evaluation
log            holds the events as arrays
trials         chooses the events to score
replay         makes the model's lists
campaign_lists makes each campaign's lists
list_rules     chooses and checks the rules and campaigns to apply
costs          the recall that rules and campaigns cost
baselines      makes the baselines' lists
item_knn       the item-kNN baseline
sequences      indexes the log for the baselines
measures       recall, nDCG and coverage, with intervals
data_warnings  describes the log, and warns of problems in it
report         renders the HTML page
"""
