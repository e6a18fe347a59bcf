"""The PLC's protocol, which does no I/O, and the links that carry it."""
