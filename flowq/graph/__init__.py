"""Executors, edge groups and the graphs that they make. Nothing here does I/O."""
