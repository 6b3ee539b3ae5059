"""Replies kept on disk, one file each. A file holds the reply and its calls, and only a digest of the request."""

import hashlib
import os
import uuid
from pathlib import Path
from typing import Any, Literal

import msgspec

from otelcost.core.doubts import Doubt
from otelcost.core.observations import Call
from otelcost.evals.errors import AttemptError
from otelcost.evals.spend import Charge, Untraced
from otelcost.ledger import format1

Mode = Literal["off", "auto", "replay", "live"]

_ENCODER = msgspec.json.Encoder(order="sorted", enc_hook=str)


def digest(*parts: Any) -> str:
    return hashlib.sha256(_ENCODER.encode(parts)).hexdigest()[:32]


def file_digest(path: str | Path) -> str:
    """Of a file, or of all the files in a folder. Empty for what cannot be read, which fails in its own way."""
    try:
        if not os.path.isfile(path):
            return digest([file_digest(each) for each in sorted(Path(path).rglob("*")) if each.is_file()])
        whole = hashlib.sha256()
        with open(path, "rb", buffering=0) as file:
            while block := file.read(1 << 16):
                whole.update(block)
        return whole.hexdigest()
    except OSError, ValueError:
        return ""


class Recording(msgspec.Struct, tag_field="schema", tag="otelcost.recording.v2"):
    reply: Any
    calls: list[Call]
    untraced: Untraced | None = None
    doubts: list[Doubt] = []


class _RecordingV1(msgspec.Struct, tag_field="schema", tag="otelcost.recording.v1"):
    reply: Any
    calls: list[Any]
    unseen: Untraced | None = None
    is_sampled: bool = False

    def upgraded(self) -> Recording:
        calls, doubts = format1.calls(self.calls, self.is_sampled)
        return Recording(self.reply, calls, self.unseen, doubts)


_DECODER: msgspec.json.Decoder[Recording | _RecordingV1] = msgspec.json.Decoder(Recording | _RecordingV1)


class Recordings:
    def __init__(self, folder: Path, mode: Mode) -> None:
        self.folder = folder
        self.mode = mode

    def find(self, key: str) -> Recording | None:
        path = self.folder / f"{key}.json"
        try:
            found = _DECODER.decode(path.read_bytes())
            return found if isinstance(found, Recording) else found.upgraded()
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise AttemptError(f"{path} cannot be read ({error}): record it again with --cache live") from None

    def keep(self, key: str, reply: Any, charges: list[Charge], untraced: Untraced | None) -> None:
        """Raises OSError."""
        calls = [call for each in charges for call in each.calls]
        data = msgspec.json.encode(
            Recording(reply, calls, untraced, [doubt for each in charges for doubt in each.doubts])
        )
        draft = self.folder / f".{uuid.uuid4().hex}"  # so that a run that is killed leaves no half file
        draft.write_bytes(data + b"\n")
        draft.replace(self.folder / f"{key}.json")
