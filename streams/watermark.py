"""How far one cluster's event time is complete."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from jobmeter.schemas.frames import Kind
from jobmeter.schemas.units import MINUTE_MS

SILENT_AFTER_MS = 5 * MINUTE_MS  # or three poll intervals, if that is longer


class _Source(NamedTuple):
    mark_at: int
    heard_at: int
    patience_ms: int


class Watermark:
    """The slowest live source's mark. Each topic is read at its own pace, so each has its own marks."""

    def __init__(self) -> None:
        self._sources: dict[tuple[Kind, str], _Source] = {}

    def hear(self, kind: Kind, frames: pl.DataFrame, latest: pl.DataFrame) -> None:
        """Take in frames, and `latest`: each source's newest event time, for sources that send no marks."""
        heard = frames.filter(~pl.col("backfill")).group_by("source")
        summary = heard.agg(pl.col("complete_through", "received_at", "poll_interval_ms").max())
        for row in summary.join(latest, on="source", how="left").iter_rows(named=True):
            if not (mark_at := row["complete_through"] or row["latest_at"]):
                continue
            known = self._sources.get((kind, row["source"]), _Source(0, 0, 0))
            self._sources[kind, row["source"]] = _Source(
                max(known.mark_at, min(mark_at, row["received_at"])),  # a fast clock closes nothing early
                row["received_at"],
                max(SILENT_AFTER_MS, 3 * (row["poll_interval_ms"] or 0)),
            )

    def at(self, read_through: Mapping[Kind, int]) -> int:
        """`read_through` names the topics that count, with the broker time up to which each is read."""
        live = {
            key: source
            for key, source in self._sources.items()
            if key[0] in read_through and read_through[key[0]] < source.heard_at + source.patience_ms
        }
        if not live:
            return min(read_through.values()) - SILENT_AFTER_MS
        # A topic that is read less far than the others may hold a source that has yet to be heard.
        heard_at = max(source.heard_at for source in live.values())
        unheard = read_through.keys() - {kind for kind, _ in live}
        if any(read_through[kind] < heard_at for kind in unheard):
            return 0
        return min(source.mark_at for source in live.values())
