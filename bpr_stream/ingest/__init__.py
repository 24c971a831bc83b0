"""Bytes or rows in, events out."""
