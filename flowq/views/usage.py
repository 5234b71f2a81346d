"""The tokens that a run's models have used."""

from dataclasses import dataclass

from flowq.store import Store


@dataclass(frozen=True)
class Tokens:
    counts: dict[str, int]
    """By kind, as they were given to `ctx.add_usage`."""

    @property
    def input_tokens(self) -> int:
        return self.counts.get("input_tokens", 0)

    @property
    def output_tokens(self) -> int:
        return self.counts.get("output_tokens", 0)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __getitem__(self, kind: str) -> int:
        return self.counts.get(kind, 0)


RunUsage = dict[str, Tokens]
"""By model."""


async def usage_of(store: Store, run_id: str) -> RunUsage:
    stored = (await store.reads.watch(run_id, fields=["usage"])).extra(b"usage") or {}
    return {
        model.decode(): Tokens({kind.decode(): count for kind, count in dict(counts).items()})
        for model, counts in sorted(stored.items())
    }
