"""Checked records, set aside on disk until their whole file has been read, and given back in order of time.

So a fault of the whole file stores nothing, memory is bounded, and however the file was sorted, records
that could be the same meet in one chunk.
"""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import polars as pl

from jobmeter.schemas.frames import Kind

PIECE_RECORDS = 8192
CHUNK_RECORDS = 100_000
CHUNK_BUCKETS = 5000  # they are named in a query

_BUCKET = pl.col("bucket")


class _Piece(NamedTuple):
    first: int
    last: int
    offset: int
    size: int


class Staging:
    """Records carry a `cluster`, and a `bucket` that numbers their stretch of time."""

    def __init__(self, disk: IO[bytes]) -> None:
        self._disk = disk
        self._pieces: defaultdict[tuple[Kind, str], list[_Piece]] = defaultdict(list)
        self.counts: dict[tuple[Kind, str], pl.DataFrame] = {}
        """For each kind and cluster, the `records` in each `bucket`."""

    def add(self, kind: Kind, records: pl.DataFrame) -> None:
        for (cluster,), own in records.partition_by("cluster", as_dict=True).items():
            key = kind, str(cluster)
            counts = own.group_by("bucket").agg(records=pl.len().cast(pl.Int64))
            self.counts[key] = _total(counts, self.counts.get(key, counts.clear()))
            for piece in own.drop("cluster").sort("bucket").iter_slices(PIECE_RECORDS):
                packed = io.BytesIO()
                piece.write_ipc_stream(packed, compression="lz4")
                offset = self._disk.seek(0, io.SEEK_END)
                size = self._disk.write(packed.getbuffer())
                self._pieces[key].append(_Piece(piece["bucket"][0], piece["bucket"][-1], offset, size))

    def chunks(self, kind: Kind, cluster: str, stored: pl.DataFrame) -> Iterator[Sequence[int]]:
        """Runs of buckets that fit in memory, along with the `stored` counts of the same buckets."""
        own = self.counts[kind, cluster]
        loads = _total(own, stored.join(own, on="bucket", how="semi")).sort("bucket")
        chunk = pl.col("records").cum_sum() // CHUNK_RECORDS + pl.int_range(pl.len()) // CHUNK_BUCKETS
        for _, part in loads.group_by(chunk=chunk, maintain_order=True):
            yield part["bucket"].to_list()

    def take(self, kind: Kind, cluster: str, first: int, last: int) -> pl.DataFrame:
        """The records of these buckets and those between, in the file's order."""
        found = []
        for piece in self._pieces[kind, cluster]:
            if piece.first <= last and piece.last >= first:
                self._disk.seek(piece.offset)
                records = pl.read_ipc_stream(self._disk.read(piece.size))
                found.append(records.filter(_BUCKET.is_between(first, last)))
        return pl.concat(found).drop("bucket").sort("line")


def _total(*counts: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(counts).group_by("bucket").sum()
