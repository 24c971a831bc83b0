"""Counts what each arm of an experiment earns, and says which one wins. `bpr_stream.model.plans` has what is tested.

Read `ledger` for what the trainer counts, and `outcomes` for the form in which a report takes it.
"""
