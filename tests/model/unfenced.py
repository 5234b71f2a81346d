"""A worker that imports this commits steps whose lease it has lost."""

from flowq.store import scripts

_FENCE = "step.token == lease[3] and step.worker == lease[2]"
_fenced = scripts.source()
assert _FENCE in _fenced, "The fence has changed. Update this module."
scripts.source = lambda: _fenced.replace(_FENCE, "true")
scripts.library.cache_clear()
