"""The reference workloads as an SVG: a panel for each, with a bar for each engine."""

from collections.abc import Iterable, Iterator
from html import escape

from bench.figures import Figure, quantity

TITLE = "Speed of flowq and other engines on the reference workloads"

_STORES_NOTHING = "Agent Framework"
_MARGIN, _TOP, _PANEL, _LABEL, _BAR, _LINE = 24, 92, 490, 170, 190, 22
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #24292f }
.title { font-size: 17px; font-weight: 600 } .strong { font-weight: 600 } .note { fill: #57606a }
.flowq { fill: #0b63ce } .rival { fill: #9aa4b1 } .volatile { fill: none; stroke: #9aa4b1 }
"""


def draw(figures: Iterable[Figure]) -> str:
    panels: dict[str, tuple[str, dict[str, float]]] = {}
    for figure in figures:
        _, values = panels.setdefault(figure.what, (figure.basis_unit, {}))
        for side, value in figure.basis.items():
            values.setdefault(side, value)

    shapes: list[str] = []
    y, listed = _TOP, list(panels.items())
    for pair in (listed[i : i + 2] for i in range(0, len(listed), 2)):
        for column, (what, (unit, values)) in enumerate(pair):
            shapes += _panel(_MARGIN + column * _PANEL, y, what, unit, values)
        y += (max(len(values) for _, (_, values) in pair) + 2) * _LINE

    note = "A longer bar is faster. A hollow one keeps its runs in memory, so a crash loses them."
    size = f"0 0 {2 * (_MARGIN + _PANEL)} {y - _LINE}"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{size}" role="img">',
            f"<title>{TITLE}</title><style>{_STYLE}</style>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            _text(_MARGIN, 32, TITLE, "title"),
            _text(_MARGIN, 54, note, "note"),
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(x: int, y: int, what: str, unit: str, values: dict[str, float]) -> Iterator[str]:
    speeds = {side: 1 / value if unit == "ms" else value for side, value in values.items()}
    yield _text(x, y, what.capitalize(), "strong")
    for side in sorted(speeds, key=speeds.__getitem__, reverse=True):
        y += _LINE
        width = max(1, _BAR * speeds[side] / max(speeds.values()))
        kind = {"flowq": "flowq", _STORES_NOTHING: "volatile"}.get(side, "rival")
        weight = "strong" if side == "flowq" else ""
        yield _text(x, y, side.replace("canvas", "Celery canvas"), weight)
        left, top = x + _LABEL, y - 12
        yield f'<rect x="{left}" y="{top}" width="{width:.1f}" height="15" class="{kind}"/>'
        yield _text(left + width + 6, y, quantity(values[side], unit), weight)


def _text(x: float, y: int, words: str, style: str) -> str:
    return f'<text x="{x:.0f}" y="{y}" class="{style}">{escape(words)}</text>'
