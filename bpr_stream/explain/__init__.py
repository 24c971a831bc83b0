"""Tells what a model holds of a user, and why it scores items as it does.

`reasons` explains the items of a list, and `kept_out` those that are missing from it.
"""
