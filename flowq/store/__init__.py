"""Everything that flowq keeps in Redis. No other package knows a key or a script."""

from flowq.store.store import Store

__all__ = ["Store"]
