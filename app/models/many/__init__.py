"""Many fits of one design: one for each group and response."""
