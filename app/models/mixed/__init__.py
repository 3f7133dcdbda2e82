"""Linear mixed models: how one is fitted, what it answers, and how it is stored."""
