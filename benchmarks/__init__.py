"""Speed, memory and accuracy, beside the alternatives. docs/performance.md has the figures."""
