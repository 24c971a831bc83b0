"""The checks of `doctor`. None of them writes to Redis or Kafka.

checks            runs them all
findings          the result of a check
redis_checks      the Redis servers
settings_checks   the stored settings, and who follows them
model_checks      the stored model and its services
kafka_checks      the brokers and topics
mapping_checks    how real messages map to events
catalogue_checks  the catalogue's topics, and what the model holds of them
rule_checks       the lists' rules
serve_checks      what `serve` needs
"""
