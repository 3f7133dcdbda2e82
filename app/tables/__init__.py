"""Bytes to typed columns: JSON, delimited text, workbooks, Parquet and Arrow."""
