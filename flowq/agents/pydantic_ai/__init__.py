"""A `pydantic_ai.Agent` as a node. Nothing here is imported until a program has imported that."""
