"""Linear models whose factors of many levels are absorbed, as in y ~ x | firm + year."""
