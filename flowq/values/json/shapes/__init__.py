"""What JSON each declared type takes.

A shape reads that JSON, and gives its schema. The two are side by side so that they stay in step.
"""

from flowq.values.json.shapes.declared import Declared
from flowq.values.json.shapes.shape import Definitions

__all__ = ["Declared", "Definitions"]
