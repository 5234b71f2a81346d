"""Read models as plain data: runs, their steps, listings, explanations, health and drawings."""
