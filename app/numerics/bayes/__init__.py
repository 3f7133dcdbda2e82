"""The Bayesian linear model, from the least-squares solution alone."""
