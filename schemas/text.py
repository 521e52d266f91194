"""Users' text, made safe to show."""


def printable(value: object) -> str:
    """Line breaks, terminal escapes and the like become visible, and do nothing."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
