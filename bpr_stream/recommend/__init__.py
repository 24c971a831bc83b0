"""Factors in, top-N lists out."""
