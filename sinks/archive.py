"""A backup: a zip file of every table, in pieces of ClickHouse's Native format compressed with Zstandard."""

import json
from collections.abc import Iterator
from itertools import pairwise
from zipfile import ZipFile

import polars as pl
import pyarrow as pa

from jobmeter.schemas.clock import now_at
from jobmeter.schemas.errors import JobmeterError
from jobmeter.sinks.migrate import migrations
from jobmeter.sinks.store import INSERT_SETTINGS, Store, sql

MANIFEST = "jobmeter.json"
PIECE_RECORDS = 300_000

# A large table is cut into pieces that fit in memory. For each: a number to cut by, and a row's records.
_WINDOWS = "toInt64(time)", "1 + length(records.vc)"
_CUTS = {
    **{f"{grain}_windows": _WINDOWS for grain in ("user", "vc", "allocation")},
    "samples": ("quarter_at", "1"),
    "marks": ("intDiv(complete_through, 86400000)", "1"),
    "job_events": ("intDiv(first_at, 60000)", "2"),
    "job_states": ("toInt64(cityHash64(job_id) % 1024)", "1 + length(tenures.vc)"),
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
        key, records = _CUTS.get(table, ("toInt64(0)", "1"))
        sizes = store.query(
            f"SELECT {key} AS key, sum({records}) AS size FROM {{table:Identifier}} GROUP BY 1 ORDER BY 1",
            table=table,
        )
        # The first and last pieces are open, for rows that arrive meanwhile.
        cuts = sizes.filter((pl.col("size").cum_sum() // PIECE_RECORDS).diff() > 0)["key"]
        text = f"SELECT * FROM {{table:Identifier}} WHERE {key} >= {{first:Int64}} AND {key} < {{end:Int64}}"
        for number, (first, end) in enumerate(pairwise([-(2**62), *cuts, 2**62])):
            rows = store.client.raw_query(text, {"table": table, "first": first, "end": end}, fmt="Native")
            archive.writestr(f"{table}/{number}.{len(rows)}.zst", pa.compress(rows, "zstd", asbytes=True))
            yield (done + number / (len(cuts) + 1)) / len(names)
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
