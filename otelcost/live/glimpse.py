"""What the start of a request shows, undecoded: whether it is telemetry, from when, and which request it is."""

import io
import re
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple

from otelcost.core.times import is_dated
from otelcost.formats import compression
from otelcost.formats.limits import UnreadableError
from otelcost.formats.strangers import shows_spans
from otelcost.ledger.losses import LONGEST_WAIT, Times

HEAD_BYTES = 16 << 10

_NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f\xf8-\xff]")
_OTLP_JSON = re.compile(rb'"resource_?(?:spans|logs)"', re.IGNORECASE)
_JSON_TIMES = re.compile(rb'(?i)time_?unix_?nano"\s*:\s*"?(\d{19})\b')
PROTOBUF_TIMES = re.compile(rb"\x39(.{7}[\x15-\x19])\x41.{7}[\x15-\x19]", re.DOTALL)  # a span's start, and its end


class Glimpse(NamedTuple):
    head: bytes  # as it came over the wire
    size: int
    says_otlp: bool = True  # by its content type

    @property
    def key(self) -> int:
        """Equal for a request and its resend. Never 0."""
        return int.from_bytes(blake2b(b"%d %b" % (self.size, self.head), digest_size=7).digest()) or 1

    def is_telemetry(self) -> bool:
        """Bytes that nobody can read are taken at their word."""
        if _NOT_TEXT.search(plain := self._plain()):
            return self.says_otlp or plain.startswith(b"\n")
        return bool(_OTLP_JSON.search(plain)) or shows_spans(plain)

    def times(self, now: int) -> Times:
        """A request with one old span is a backlog, which may hold any older one."""
        plain = self._plain()
        starts = [*map(int, _JSON_TIMES.findall(plain))]
        starts += [int.from_bytes(each, "little") for each in PROTOBUF_TIMES.findall(plain)]
        is_backlog = any(is_dated(start) and start < now - LONGEST_WAIT for start in starts)
        return 0 if is_backlog else now - LONGEST_WAIT, now

    def _plain(self) -> bytes:
        if compression.is_compressed(self.head):
            with suppress(UnreadableError):
                return next(compression.decompress(self.head, io.BytesIO()), self.head)[: 4 * HEAD_BYTES]
        return self.head


UNSEEN = Glimpse(b"\0", 0)  # a message that gRPC did not hand over
