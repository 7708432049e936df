"""Making text from outside safe to store in a database."""


def storable(text: str) -> str:
    """Replace what databases refuse, NUL and half of a surrogate pair, with a question mark."""
    return text.encode(errors="replace").decode().replace("\0", "?")
