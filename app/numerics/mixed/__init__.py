"""Linear mixed models: rows to cross-products, those to the criterion, and that to its optimum."""
