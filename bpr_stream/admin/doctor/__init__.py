"""The checks of `doctor`: settings in, findings out. None of them writes to Redis or Kafka."""
