"""The HTTP API. Its documents are the command line's, and the pages do all their steering by it."""
