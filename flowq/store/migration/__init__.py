"""Converts the runs that flowq 0.1 stored, in format 1. Only this package knows that format.

A run and the descendants that it needs are a family. A family is frozen, so that neither release
touches it. Then each run's records are read here, translated, and handed to the scripts a page at
a time, and each page deletes the old records that it replaces. At last the family is thawed.
All progress is in Redis, so any process can go on where another has stopped.
`lua/migration/conversion.lua` has the other side.
"""

from flowq.store.migration.converter import Migration, is_old

__all__ = ["Migration", "is_old"]
