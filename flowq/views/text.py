"""Users' text, made safe to put in a terminal or a drawing."""


def printable(text: str) -> str:
    """Spell out control characters, line breaks included, as Python would in a string."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
