"""Drawings of a workflow. `sketch` decides what is drawn; `dot` and `mermaid` spell it."""
