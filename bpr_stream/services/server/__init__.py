"""Follows the model in Redis and answers queries over HTTP. The server writes nothing.

`follower` keeps its `copies` up to date, and `app` has the routes.
"""
