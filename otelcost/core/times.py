"""Span times are whole nanoseconds since 1970, in UTC."""

import re
from datetime import UTC, date, datetime, timedelta

from otelcost.core.errors import OtelcostError

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
QUICKEST_REQUEST = SECOND // 500

# 2018 and 2100. A time outside these is a fault of the clock or of the unit, as when milliseconds are sent.
EARLIEST = 17_532 * DAY
LATEST = 47_482 * DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def is_dated(time: int) -> bool:
    return EARLIEST <= time < LATEST


def nanoseconds(moment: datetime) -> int:
    """A time with no zone is in UTC."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH) // timedelta(microseconds=1) * 1000


def instant(time: int) -> str:
    """To the second, as --since takes it."""
    return f"{datetime.fromtimestamp(time // SECOND, UTC):%Y-%m-%dT%H:%M:%SZ}"


def parse_time(moment: datetime | date | str, now: datetime) -> int:
    """A time, a date or month (its first instant), or an age such as `36h`."""
    if isinstance(moment, datetime):
        return nanoseconds(moment)
    text = str(moment).strip()
    try:
        if age := re.fullmatch(r"(\d+)([mhdw])", text):
            return nanoseconds(now - timedelta(**{_UNITS[age[2]]: int(age[1])}))
        return nanoseconds(datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text))
    except ValueError, OverflowError:
        raise OtelcostError(
            f"{text!r} is not a time: write 2026-03-01, 2026-03-01T09:30Z, or an age such as 7d"
        ) from None
