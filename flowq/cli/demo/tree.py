"""Prints a trace as a tree."""

from collections.abc import Iterator, Mapping

from flowq.cli.demo.collector import Span
from flowq.cli.terminal import Cell, table


def _walk(spans: list[Span], parent: bytes, indent: str | None) -> Iterator[tuple[str, Span]]:
    children = [span for span in spans if span.parent == parent]
    for span in children:
        branch, trunk = ("└ ", "  ") if span is children[-1] else ("├ ", "│ ")
        yield ("" if indent is None else indent + branch), span
        yield from _walk(spans, span.id, "" if indent is None else indent + trunk)


def print_tree(spans: list[Span], processes: Mapping[int, Cell]) -> None:
    tree = list(_walk(sorted(spans, key=lambda span: span.start), b"", None))
    linked = {link for span in spans for link in span.links}
    sends = [span.id for _, span in tree if span.id in linked]
    labels = {send: f"s{n}" for n, send in enumerate(sends, 1)}

    def row(prefix: str, span: Span) -> list[Cell]:
        label = f" ({labels[span.id]})" if span.id in labels else ""
        links = " ".join(sorted(labels.get(link, link.hex()) for link in span.links))
        return [
            prefix + span.name + label,
            processes[span.pid],
            f"{span.milliseconds:6.1f} ms",
            ", ".join(filter(None, [links, span.delivery_status])),
        ]

    table(["SPAN", "PROCESS", " DURATION", "LINKS TO"], [row(*each) for each in tree])
