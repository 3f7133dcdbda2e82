"""The numbers behind each picture, so that drawing does no statistics."""
