"""Whatever is in a folder is read, is plainly no trace, or is a doubt."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import tarfile
import zipfile
from decimal import Decimal
from pathlib import Path

import pytest

import otelcost
from otelcost.formats import limits
from tests.support.bills import saved
from tests.support.ledgers import write_ledger
from tests.support.spans import RATES, chat, request
from tests.support.tools import cli

DEAR = json.dumps(request([chat(25_000_000, 0, trace=2)])).encode() + b"\n"
README = b"# Traces\nEach has a traceId: and gen_ai.usage.input_tokens.\n"


def zipped(**files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(**files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


MIXED = {"README.md": README, "a/t.jsonl.gz": gzip.compress(DEAR), "package.json": b'{"name": "x"}', "._t": b"\0\5"}
PACKED = {
    "t.jsonl.xz": lzma.compress(DEAR),
    "t.jsonl.bz2": bz2.compress(DEAR),
    "t.zip": zipped(**MIXED),
    "t.tar": tarred(**MIXED),
    "t.tar.gz": gzip.compress(tarred(**MIXED)),
    "t.tar.xz": lzma.compress(tarred(**{"./t.jsonl": DEAR})),
    "t.zip.gz": gzip.compress(zipped(inner=tarred(t=DEAR))),
}


def folder_with(name, content):
    Path("d").mkdir()
    saved([chat()], "d/good.json")
    Path("d", name).write_bytes(content)
    return otelcost.analyze("d", budget_usd=100)


@pytest.mark.parametrize("name", PACKED)
def test_what_the_standard_library_opens_is_read(name):
    result = folder_with(name, PACKED[name])
    assert (result.cost.high_usd, result.budget.reason, result.problems) == (Decimal("50.003"), None, [])
    assert otelcost.analyze(f"d/{name}").cost.high_usd == 50
    assert "Total $50.00 " in cli("analyze", "-", stdin=PACKED[name]).stdout


@pytest.mark.parametrize("name", PACKED)
def test_an_archive_that_is_cut_off_is_never_complete(name):
    content = PACKED[name].rstrip(b"\0")
    for size in (len(content) // 3, len(content) * 9 // 10):
        Path("cut").write_bytes(content[:size])
        assert otelcost.analyze("cut", config=RATES).problems


def test_a_tar_that_ends_between_two_files_is_not_complete():
    content = tarred(one=DEAR, two=DEAR)
    Path("cut").write_bytes(content[: content.index(b"two")])
    assert "does not end as it should" in otelcost.analyze("cut").problems[0].message


def test_damage_inside_an_archive_names_the_file_and_keeps_the_rest():
    result = folder_with("t.zip", zipped(**{"bad.jsonl": DEAR[:-50] + b"\n", "t.jsonl": DEAR}))
    assert (result.cost.total_usd, result.cost.high_usd) == (Decimal("50.003"), None)
    assert result.problems[0].where == "d/t.zip, bad.jsonl:1"


def test_an_archive_that_expands_without_reason_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "DECOMPRESSED_BYTES", 1 << 20)
    result = folder_with("t.zip", zipped(**{f"{at}.json": b"\n" * 600_000 for at in range(3)}))
    assert "which is the limit" in result.problems[0].message


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.7z", b"7z\xbc\xaf\x27\x1c\0\4"),
        ("t.orc", b"ORC\x15\0\x15"),
        ("spans.csv", b"trace_id,span_id,model\n1,2,gpt-4o\n"),
        ("debug.log", b"Span #0\n    Trace ID       : 5b8efff7\n -> gen_ai.usage.input_tokens: Int(9)\n"),
        ("t.zip", zipped(**{"t.orc": b"ORC\x15\0"})),
    ],
)
def test_a_file_that_may_hold_spend_and_was_not_read_is_a_doubt(name, content):
    result = folder_with(name, content)
    assert ([gap.kind for gap in result.gaps], result.budget.verdict) == (["unread_file"], "unverifiable")
    assert name in result.gaps[0].message


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README", README),
        ("notes.md", README),
        ("notes.txt", b"Exported on Monday.\n"),
        ("otelcost.yaml", b"ledger: {keep: [gen_ai.usage.x]}\n"),
        ("chart.png", b"\x89PNG\r\n\x1a\n\0\0"),
        ("bill.xlsx", zipped(**{"xl/printer.bin": b"\1\0"})),
        ("cost.json", b'{"schema": "otelcost.explain.v1", "traces": [{"trace_id": "1"}]}'),
    ],
)
def test_a_file_that_is_plainly_no_trace_is_none(name, content):
    result = folder_with(name, content)
    assert (result.budget.verdict, len(result.skipped)) == ("held", 1)


def test_a_ledger_under_a_url_prefix_is_a_doubt():
    folder_with("README", README)
    write_ledger(Path("d/otelcost.db"), [[chat(25_000_000, 0, trace=2)]])
    done = cli("analyze", Path("d").resolve().as_uri(), "--budget-usd", "1")
    assert (done.exit_code, "on a local disk" in done.stderr) == (1, True)


def damaged(stream):
    return stream[:20] + bytes([stream[20] ^ 1]) + stream[21:]


@pytest.mark.parametrize(
    "content",
    [
        *(pack(DEAR) + harm(pack(DEAR)) for pack in (lzma.compress, bz2.compress) for harm in (damaged, b"x".__add__)),
        zipped(a=DEAR) + zipped(b=DEAR),
        tarred(a=DEAR) + tarred(b=DEAR),
        b"model,input_tokens,output_tokens\ngpt-4o,5,5\n",
    ],
    ids=map(str, itertools.count()),
)
def test_a_later_part_that_cannot_be_read_is_never_passed_over(content):
    Path("runs").mkdir()
    saved([chat()], "runs/first.json")
    Path("runs/more").write_bytes(content)
    assert otelcost.analyze("runs", config=RATES).cost.high_usd is None


def test_padded_xz_streams_and_the_older_lzma_are_read():
    cheap = json.dumps(request([chat()])).encode() + b"\n"
    Path("padded").write_bytes(lzma.compress(DEAR) + bytes(8) + lzma.compress(cheap))
    Path("older").write_bytes(lzma.compress(DEAR + cheap, lzma.FORMAT_ALONE))
    for name in ("padded", "older"):
        cost = otelcost.analyze(name, config=RATES).cost
        assert (cost.total_usd, cost.complete) == (Decimal("50.003"), True)
