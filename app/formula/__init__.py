"""Text to terms. Knows no data."""
