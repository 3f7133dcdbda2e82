"""The fields and types that several requests and answers share."""
