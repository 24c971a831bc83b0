"""Limits how many lists are refreshed for each event, so that a quiet site costs Redis little."""

_LEAST_SAVED = 1000


class Budget:
    """Events earn writes. Up to one write for every list can be saved, which a new reader starts with."""

    def __init__(self, writes_per_event: int, lists: int) -> None:
        self._writes_per_event = writes_per_event
        self.writes = max(_LEAST_SAVED, lists)  # below 0, it is a debt

    def earn(self, events: int, lists: int) -> None:
        self.writes = min(self.writes + self._writes_per_event * events, max(_LEAST_SAVED, lists))
