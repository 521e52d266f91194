"""A backup: a zip file of every table, in pieces of ClickHouse's Native format compressed with Zstandard."""

import json
from collections.abc import Iterator
from zipfile import ZipFile

import pyarrow as pa

from jobmeter.schemas.clock import now_at
from jobmeter.schemas.errors import JobmeterError
from jobmeter.sinks.migrate import migrations
from jobmeter.sinks.store import INSERT_SETTINGS, Store, sql

MANIFEST = "jobmeter.json"

# What cuts a large table into pieces that fit in memory. Others go a partition at a time.
_PIECES = {
    "samples": "quarter_at",
    "user_windows": "toDate(time)",
    "allocation_windows": "toStartOfHour(time)",
    "job_states": "cityHash64(job_id) % 16",
}
# While a pipeline runs, tables are copied at different moments. In this order, whatever changes
# meanwhile is still marked dirty or is newer in the raw events, and no revision outranks its claim.
_FIRST, _LAST = ["dirty", "expiries"], ["job_events", "samples", "claims"]


def tables(store: Store) -> dict[str, int]:
    """The tables that a backup holds, and their rows."""
    rows = dict(store.query(sql(__package__, "tables")).iter_rows())
    return {name: rows[name] for name in [*_FIRST, *sorted(rows.keys() - {*_FIRST, *_LAST}), *_LAST]}


def write(store: Store, archive: ZipFile) -> Iterator[float]:
    """Yields the share done."""
    began_at, names = now_at(), tables(store)
    for done, table in enumerate(names):
        piece = _PIECES.get(table, "_partition_id")
        named = {"table": table}
        values = store.query(
            f"SELECT DISTINCT toString({piece}) FROM {{table:Identifier}}", **named
        ).to_series()
        for number, value in enumerate(values):
            text = f"SELECT * FROM {{table:Identifier}} WHERE {piece} = {{value:String}}"
            rows = store.client.raw_query(text, named | {"value": value}, fmt="Native")
            archive.writestr(f"{table}/{number}.{len(rows)}.zst", pa.compress(rows, "zstd", asbytes=True))
            yield (done + number / len(values)) / len(names)
    archive.writestr(MANIFEST, json.dumps({"migration": max(migrations()), "began_at": began_at}))


def began_at(archive: ZipFile) -> int:
    """When the backup began. Raises unless this release can restore it."""
    manifest = json.loads(archive.read(MANIFEST))
    if manifest["migration"] != max(migrations()):
        raise JobmeterError(
            f"That backup is at migration {manifest['migration']}, and jobmeter at {max(migrations())}. "
            "Restore it with the release that wrote it, then upgrade."
        )
    return int(manifest["began_at"])


def read(store: Store, archive: ZipFile) -> Iterator[float]:
    """Yields the share done. Reading the same backup twice does no harm."""
    known, entries = tables(store), [name for name in archive.namelist() if name != MANIFEST]
    for done, entry in enumerate(entries, 1):
        table, _, file = entry.partition("/")
        if table not in known:
            raise KeyError(entry)
        if size := int(file.split(".")[1]):
            rows = pa.decompress(archive.read(entry), size, "zstd")
            store.client.raw_insert(table, insert_block=rows, settings=INSERT_SETTINGS, fmt="Native")
        yield done / len(entries)
