"""Servers and data that the tests and the benchmarks share."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
