"""Joins design and regression: what each endpoint computes, and the model string."""
