"""Bytes in and out: bodies, admission, access, problems and observation."""
