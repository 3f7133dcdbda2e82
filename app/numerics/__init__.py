"""Arrays to numbers. Knows no formula and no HTTP."""
