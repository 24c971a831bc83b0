"""Tells what a model holds of a user, and why it scores items as it does.

reasons       the reason for each item of a list
phrases       that reason in a merchandiser's words
kept_out      why other items are not in the list
obstacles     the rules that an item fails
stages        a list made now, and which stage of ranking added each item
terms         a score, split into one term for each feature
history       a user's history, aliases and excluded items, by id
"""
