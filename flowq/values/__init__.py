"""Values and their types: the codec, declared types, matching and JSON."""
