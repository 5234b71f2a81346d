"""A worker that imports this commits steps whose lease it has lost."""

from flowq.store import library

_FENCE = "step.token == lease[4] and step.worker == lease[3]"
_fenced = list(library.sources())
assert any(_FENCE in text for _, text in _fenced), "The fence has changed. Update this module."
library.sources = lambda: [(path, text.replace(_FENCE, "true")) for path, text in _fenced]
library.library.cache_clear()
