"""Times every call, route, page and command that users have, on a small shop and a large one.

python -m benchmarks.calls [SIZE ...]

A shop of one size has that many items and users, and three events for each user.
"""
