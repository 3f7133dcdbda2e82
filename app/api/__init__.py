"""HTTP alone: a file per endpoint, and the machinery that they share."""
