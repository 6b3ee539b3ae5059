"""What the check of token metrics knows, kept with the table of calls so that a restart need not read history."""

import sqlite3

import msgspec

from otelcost.accounting.metric_check import Hours, Meter, MeterKey, News, Series, maker

_MOST = 2**62  # SQLite's sums turn to floats past its integers


class MetricMemory:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def counted(self, witness: int | str) -> Hours:
        found = self._db.execute("SELECT hour, input, output FROM counted WHERE witness = ?", (witness,))
        return {hour: [tokens_in, out] for hour, tokens_in, out in found if tokens_in or out}

    def meters(self, witness: int | str) -> dict[MeterKey, Meter]:
        column = "resource" if isinstance(witness, int) else "maker"
        found = self._db.execute(f"SELECT resource, scope, meter FROM meters WHERE {column} = ?", (witness,))
        return {(resource, scope): msgspec.msgpack.decode(meter, type=Meter) for resource, scope, meter in found}

    def series(self, series_id: str) -> Series | None:
        found = self._db.execute("SELECT series FROM series WHERE id = ?", (series_id,)).fetchone()
        return msgspec.msgpack.decode(found[0], type=Series) if found else None

    def save(self, news: News) -> None:
        self._db.executemany(
            "INSERT INTO counted VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET input = input + excluded.input, output = output + excluded.output",
            [
                (witness, hour, *(max(min(each, _MOST), -_MOST) for each in tokens))
                for witness, hours in news.counted.items()
                for hour, tokens in hours.items()
            ],
        )
        self._db.executemany(
            "INSERT OR REPLACE INTO meters VALUES (?, ?, ?, ?)",
            [(*key, maker(key[1]), msgspec.msgpack.encode(meter)) for key, meter in news.meters.items()],
        )
        self._db.executemany(
            "INSERT OR REPLACE INTO series VALUES (?, ?)",
            [(series_id, msgspec.msgpack.encode(series)) for series_id, series in news.series.items()],
        )
