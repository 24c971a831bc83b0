"""Puts a count before its noun."""


def counted(count: int, noun: str) -> str:
    """As in "1 event" and "1,200 events"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
