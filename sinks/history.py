"""Stored events and bookkeeping, as the stream worker asks for them. `streams/ports.py` has the contract."""

import secrets
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import Future

import polars as pl

from jobmeter.schemas.frames import JOBS, SAMPLES
from jobmeter.schemas.policy import Policy
from jobmeter.schemas.topics import Position
from jobmeter.schemas.units import DAY_MS, Span
from jobmeter.sinks import policies, retention, revocations
from jobmeter.sinks.store import Store, portions, sql

MAX_PENDING_SAVES = 4  # one span's results


class StoredHistory:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._saves: deque[Future[None]] = deque()

    def jobs_in(self, cluster: str, span: Span, upto: Position) -> pl.DataFrame:
        return self._jobs("wanted_in_span", cluster, upto, **span._asdict())

    def jobs_named(self, cluster: str, job_ids: Sequence[str], upto: Position) -> pl.DataFrame:
        found = (self._jobs("wanted_by_name", cluster, upto, job_ids=some) for some in portions(job_ids))
        return pl.concat([JOBS.empty(), *found])

    def samples_in(self, cluster: str, span: Span, upto: Position) -> pl.DataFrame:
        found = self._query("samples", cluster=cluster, **span._asdict(), **upto._asdict())
        return found.cast({name: SAMPLES.columns[name] for name in found.columns})

    def event_counts(self, cluster: str, span: Span) -> pl.DataFrame:
        return self._query("event_counts", cluster=cluster, **span._asdict())

    def extents(self, cluster: str, source: str) -> pl.DataFrame:
        """Intervals that cover all the time that one source's events bear on."""
        return self._extents("extents_of_source", cluster=cluster, source=source)

    def extents_between(self, log: str, offsets: range) -> pl.DataFrame:
        return self._extents("extents_of_offsets", log=log, first=offsets.start, end=offsets.stop)

    def extents_stored_since(self, since_at: int) -> pl.DataFrame:
        return self._extents("extents_stored_since", since_at=since_at)

    def all_extents(self) -> pl.DataFrame:
        """Intervals, with their `cluster`, that cover all stored events and windows."""
        return self._extents("extents_of_all")

    def summaries_in(self, cluster: str, span: Span) -> tuple[list[int], pl.DataFrame]:
        days = [
            at
            for at in retention.days(self._store, cluster, retention.SUMMARISED)
            if span.start_at - DAY_MS < at < span.end_at
        ]
        return days, self._query("summaries", cluster=cluster, days=days, **span._asdict()).rename(
            lambda name: name.removeprefix("records.")
        )

    def revoked(self, cluster: str) -> list[str]:
        return revocations.revoked(self._store, cluster)

    def policy(self) -> Policy:
        return policies.current(self._store)

    def claim(self, cluster: str) -> tuple[int, int]:
        epoch, floor_at = self._query("claim", cluster=cluster).row(0)
        self._store.insert("claims", pl.DataFrame({"cluster": [cluster], "epoch": [epoch]}))
        return epoch, floor_at

    def save_floor(self, cluster: str, floor_at: int) -> None:
        self._store.insert("claims", pl.DataFrame({"cluster": [cluster], "floor_at": [floor_at]}))

    def mark_dirty(self, cluster: str, blocks: Sequence[Collection[int]], epoch: int) -> None:
        marks = [
            {"id": secrets.randbits(63), "cluster": cluster, "quarters": list(block), "epoch": epoch}
            for block in blocks
        ]
        self._store.insert("dirty", pl.DataFrame(marks))

    def dirty(self) -> pl.DataFrame:
        return self._query("dirty")

    def provisional(self) -> pl.DataFrame:
        return self._query("provisional")

    def settle(self, ids: Sequence[int]) -> None:
        self._store.insert("dirty", pl.DataFrame({"id": ids}).with_columns(settled=True))

    def save(self, table: str, rows: pl.DataFrame) -> None:
        self.await_saves(but=MAX_PENDING_SAVES - 1)
        self._saves.append(self._store.writer.submit(self._store.insert, table, rows))

    def await_saves(self, but: int = 0) -> None:
        while len(self._saves) > but:
            self._saves.popleft().result()

    def _jobs(self, wanted: str, cluster: str, upto: Position, **parameters: object) -> pl.DataFrame:
        text = sql(__package__, wanted) + sql(__package__, "jobs")
        return self._store.query(text, cluster=cluster, **upto._asdict(), **parameters).cast(JOBS.columns)

    def _extents(self, spans: str, **parameters: object) -> pl.DataFrame:
        return self._store.query(sql(__package__, spans) + sql(__package__, "extents"), **parameters)

    def _query(self, name: str, **parameters: object) -> pl.DataFrame:
        return self._store.query(sql(__package__, name), **parameters)
