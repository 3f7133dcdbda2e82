"""The names that `schur` now holds."""

from .schur import Crossing

__all__ = ["Crossing"]
