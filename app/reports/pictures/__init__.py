"""Results as pictures. Each is a function that fills a `Chart`, which `render` saves."""
