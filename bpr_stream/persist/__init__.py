"""The life of a model in Redis: named arrays in, checkpoints and the feed out."""
