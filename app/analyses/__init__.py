"""The questions that can be put to a model. Each builds contrasts, and reports the answers."""
