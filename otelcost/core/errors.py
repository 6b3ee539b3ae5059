"""What can go wrong: errors that stop a command, and problems that it reports and survives."""

from msgspec import Struct


class OtelcostError(Exception):
    """Bad usage, config or input. The message names the place, the cause and the fix."""


class Problem(Struct, frozen=True, order=True):
    """Input that could not be read. It leaves the bill without an upper bound, for the times that it could hold."""

    where: str
    message: str
    first: int = 0
    last: int | None = None
