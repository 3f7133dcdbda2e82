"""The endpoints, a family to a file. Each has its request, its answer and the steps between."""
