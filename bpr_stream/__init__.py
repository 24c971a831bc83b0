"""A streaming recommender, which turns implicit feedback into fresh top-N lists."""

from typing import TYPE_CHECKING

from bpr_stream.errors import BprError

if TYPE_CHECKING:
    from bpr_stream.recommender import Recommender

__all__ = ["BprError", "Recommender"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that commands which only read Redis never wait for numba.
    if name == "Recommender":
        import importlib

        return importlib.import_module("bpr_stream.recommender").Recommender
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
