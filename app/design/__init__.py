"""Terms and columns to blocks of the design matrix."""
