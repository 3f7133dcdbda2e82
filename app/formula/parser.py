"""These names have moved."""

from .syntax import parse as parse
