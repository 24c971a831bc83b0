"""Jobs that run once against Kafka and Redis.

backfill          learns past events into a new model
control_delivery  checks that control messages will be read, and that they were applied
explain_user      explains one user's list
user_replica      loads the shard that serves a user
doctor/           checks a deployment
"""
