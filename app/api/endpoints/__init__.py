"""A file per endpoint: its request, its answer and a thin route."""
