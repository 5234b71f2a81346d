"""The id of a child run."""

from flowq.store.records import Meta
from flowq.telemetry.origin import Origin


def nonce_of(origin: Origin) -> str:
    return f"{origin.seed & 0xFFFFFFFF:x}"


def child_run_id(parent: Meta, step: int) -> str:
    return f"{parent.run_id}/{nonce_of(Origin(*parent.trace))}.{step}"
