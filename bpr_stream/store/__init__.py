"""Keeps everything that is in Redis, and a model in a file. No other package sends Redis a command.

Commands open a model through `stored_model`. Services hold a `replica`, which a `follower` keeps up to date. A trainer
writes through `model_writer`, and a reader through `lists`. Only `formats` knows what each stored format holds.
"""
