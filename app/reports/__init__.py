"""Results to text, CSV, Arrow and pictures."""
