"""flowq's benchmark. `python -m bench --help` runs it; docs/performance.md gives the method."""
