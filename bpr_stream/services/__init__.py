"""Runs the long-running `trainer`, `reader` and `server`.

`process` starts them, and `service` has what they share: taking over, standing by, and riding out an outage.
"""
