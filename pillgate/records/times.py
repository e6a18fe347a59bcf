"""The records keep seconds since 1970. People read and type ISO 8601."""

from datetime import UTC, datetime

from pillgate.core.errors import BadInput


def iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def to_the_second(iso_time: str) -> str:
    """As `2027-04-12 08:30:00`, for a table whose heading says that it is UTC."""
    return iso_time[:19].replace("T", " ")


def parse_time(text: str) -> float:
    """A time with no zone is UTC, as is every time that pillgate shows."""
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise BadInput(
            f"{text!r} is no time. Write it as 2027-04-12T08:30 for UTC, or as 2027-04-12T10:30+02:00."
        ) from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
