"""Tells what a model holds of a user, and why it scores items as it does.

reasons       the reason for each item of a list
terms         a score, split into one term for each feature
history       a user's history, aliases and excluded items, by id
"""
