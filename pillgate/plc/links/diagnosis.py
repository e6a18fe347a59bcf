"""Why a link brings no reply. Every cause reads "what did arrive; the cure, with its key"."""

import errno

from pillgate.core.time import LONG_AGO, HostTime

TELLING_S = 1.0
BYTES_SHOWN = 12
CHARACTERS_SHOWN = 60
LINE_KEYS = "plc.baud, plc.parity and plc.stop_bits"
TURNAROUND_KEY = "plc.turnaround_ms"  # `plc test` measures a link whose trouble names it
NOT_CONNECTED = "nothing answers at this address; check the cable, the PLC's power and plc.address"
_ONE_CLIENT = "that no other client holds the PLC's only connection"


class Troubles:
    """Counts a link's errors, and keeps the cause that best explains them."""

    def __init__(self) -> None:
        self.count = 0
        self.last: str | None = None
        self._told = LONG_AGO

    def note(self, cause: str, time: HostTime, *, is_vague: bool = False) -> None:
        """A vague cause, such as a silence, does not hide a telling one that came just before."""
        self.count += 1
        if not is_vague:
            self.explain(cause, time)
        elif time - self._told > TELLING_S:
            self.last = cause

    def explain(self, cause: str, time: HostTime) -> None:
        """For what is no further error."""
        self.last, self._told = cause, time

    def end(self) -> None:
        """The link works, so the next trouble is another one."""
        self._told = LONG_AGO


def as_sentence(cause: str | None) -> str:
    return f"{cause[0].upper()}{cause[1:]}." if cause else ""


def shown(data: bytes) -> str:
    """The start of some bytes: as text if that is what they are, and otherwise in hexadecimal."""
    text = " ".join(data.decode("latin-1").split())
    if len(text) > 3 and text.isascii() and text.isprintable():
        return f'"{text[:CHARACTERS_SHOWN]}{"..." * (len(text) > CHARACTERS_SHOWN)}"'
    return data[:BYTES_SHOWN].hex(" ").upper() + " ..." * (len(data) > BYTES_SHOWN)


def late_reply(timeout_s: float) -> str:
    return (
        f"a reply came after the {1000 * timeout_s:.0f} ms that the link waits; "
        f"set {TURNAROUND_KEY} as `pillgate plc test` measures it"
    )


def connection_trouble(error: OSError) -> str:
    if error.errno == errno.ECONNREFUSED:
        return (
            f"the connection was refused; check plc.tcp_port, that the PLC's server is on, and {_ONE_CLIENT}"
        )
    if isinstance(error, ConnectionError):
        return f"the PLC closed the connection; check plc.tcp_port, that it admits this PC, and {_ONE_CLIENT}"
    if error.errno == errno.ENETUNREACH:
        return "this PC has no route to the PLC; check the cable, the PC's own address and plc.address"
    return NOT_CONNECTED
