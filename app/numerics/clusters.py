"""The names that `cr2` now holds."""

from .cr2 import ClusterRows, adjust, canonical

__all__ = ["ClusterRows", "adjust", "canonical"]
