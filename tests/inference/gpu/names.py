"""What a stand-in offers, to be looked for in the real library."""


def members(module):
    """All that a stand-in offers, by dotted name."""
    for name, value in vars(module).items():
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__:
            yield name, value
            inner = getattr(value, "__members__", None) or vars(value)
            yield from ((f"{name}.{key}", each) for key, each in inner.items() if not key.startswith("_"))


def found(real, name):
    for part in name.split("."):
        real = getattr(real, part)
    return real
