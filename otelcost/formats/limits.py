"""Limits on input, far above real traces. docs/input.md lists them."""

RECORD_BYTES = 1 << 30  # one line, document or message
# Decompression stops once the output is past both of these.
DECOMPRESSED_BYTES = 1 << 30
COMPRESSION_RATIO = 500
COMPRESSION_LAYERS = 3
PREAMBLE_BYTES = 16 << 20  # of other output, before the console exporter's first span

PIECE_BYTES = 4 << 20  # not a limit: the amount that is decoded at a time


class UnreadableError(Exception):
    """A record, or the rest of a file, that cannot be read. The message gives the cause and the fix."""


class NotATraceError(UnreadableError):
    """Sound data of some other kind. In a folder, such a file is skipped."""

    may_hold_spend = False


def too_large(what: str) -> UnreadableError:
    return UnreadableError(f"{what} is over the limit of {RECORD_BYTES >> 20:,} MiB: export it in smaller batches")
