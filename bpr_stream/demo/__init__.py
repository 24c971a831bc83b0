"""Runs the whole product on one machine, with nothing to set up.

sandbox    starts the servers and services, and feeds them events
shop       generates an invented shop's clicks
embedded/  throw-away Kafka and Redis servers
"""
