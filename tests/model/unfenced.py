"""A worker that imports this commits steps whose lease it has lost."""

import hashlib

from flowq.store import scripts

_FENCE = b"step.token == lease[3] and step.worker == lease[2]"
_fenced_source = scripts.source


def _source(*arguments):
    text, _ = _fenced_source(*arguments)
    assert _FENCE in text, "The fence has changed. Update this module."
    text = text.replace(_FENCE, b"true")
    return text, hashlib.sha1(text).hexdigest()


scripts.source = _source
