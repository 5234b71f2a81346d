"""Words and figures for people, safe to put in a terminal or a drawing."""

_LONGEST_MESSAGE = 300


def printable(text: str) -> str:
    """Spell out control characters, line breaks included, as Python would in a string."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def duration(seconds: float) -> str:
    seconds = max(seconds, 0)
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def brief(error_type: str, message: str) -> str:
    """An error on one line."""
    cut = "..." if len(message) > _LONGEST_MESSAGE else ""
    return printable(": ".join(filter(None, (error_type, message[:_LONGEST_MESSAGE] + cut))))


def action_text(action: dict[str, str]) -> str:
    """The data of an `action` event, such as "answer 'boss', by ann"."""
    subject = f" {action['subject']!r}" if "subject" in action else ""
    return f"{action['action']}{subject}" + (f", by {action['by']}" if "by" in action else "")
