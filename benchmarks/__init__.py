"""Speed, memory and accuracy, measured beside the alternatives. docs/performance.md has the figures."""
