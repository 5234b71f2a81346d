"""What one executor step and one dispatch step do."""
