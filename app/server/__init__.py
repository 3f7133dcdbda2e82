"""Worker processes: a queue, a pool and a watch on memory. It knows no HTTP and no statistics."""
