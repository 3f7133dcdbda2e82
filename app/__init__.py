"""Leastwise: a stateless REST service for linear models."""

__version__ = "1.0.0"
