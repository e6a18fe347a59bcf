"""What the daemon needs from a wire to the PLC."""

from typing import Protocol

from pillgate.core.clock import Moment
from pillgate.plc.messages import Reply, Request


class Link(Protocol):
    """No method waits, and none raises for a wire in trouble: requests just go unanswered."""

    bad_messages: int

    def fileno(self) -> int | None: ...

    def send(self, request: Request) -> None: ...

    def receive(self) -> list[tuple[Reply, Moment]]:
        """Each reply, with the time in which the PLC must have read its counter."""
        ...

    def close(self) -> None: ...
