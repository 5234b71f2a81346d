"""Running steps in child processes: under prefork, and in isolation."""
