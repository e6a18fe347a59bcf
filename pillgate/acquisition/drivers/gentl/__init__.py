"""GenICam cameras, through harvesters and a maker's GenTL producer."""

import warnings

# Its import switches every warning on, for the whole process.
with warnings.catch_warnings():
    import harvesters.core  # noqa: F401
