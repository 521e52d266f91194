"""Stored events, read back as polls in order of event time."""

from collections.abc import Iterator

import polars as pl

from jobmeter.schemas.frames import CAPACITY, INPUTS, JOBS, SAMPLES, Poll
from jobmeter.schemas.units import Span
from jobmeter.sinks.store import Store, sql

CHUNK_ROWS = 500_000

_EVENT_AT = {JOBS: "observed_at", SAMPLES: "start_at", CAPACITY: "observed_at"}


def stored_polls(store: Store, span: Span, step_ms: int | None) -> Iterator[tuple[int, Poll]]:
    """All that bears on `span`, with each poll's event time. A job that reaches into it comes whole.

    With `step_ms` the polls are as a live source's, at most that far apart. Without, they are history.
    """
    for chunk in _chunks(store, span):
        bounds = {**span._asdict(), "from_at": chunk.start_at, "to_at": chunk.end_at}
        polls = []
        for kind in INPUTS:
            rows = store.query(sql(__package__, f"replay_{kind.name}"), **bounds).sort(_EVENT_AT[kind])
            event_at = pl.col(_EVENT_AT[kind])
            for (cluster, source, _), some in rows.group_by(
                "cluster", "source", step=event_at // (step_ms or 2**60)
            ):
                records = some.select(kind.columns.names()).cast(kind.columns)
                poll = Poll(kind, cluster, source, records, backfill=step_ms is None)
                polls.append((some.select(event_at.min()).item(), poll))
        empty = {kind.name: (kind, kind.empty()) for kind in INPUTS}
        for cluster, source, topic, at, interval_ms in store.query(
            sql(__package__, "replay_marks"), **bounds
        ).iter_rows():
            kind, nothing = empty[topic]
            polls.append(
                (at, Poll(kind, cluster, source, nothing, at, interval_ms, backfill=step_ms is None))
            )
        yield from sorted(polls, key=lambda timed: timed[0])


def _chunks(store: Store, span: Span) -> Iterator[Span]:
    start_at, load = 0, 0
    for quarter_at, rows in store.query(sql(__package__, "replay_counts"), **span._asdict()).iter_rows():
        if load > CHUNK_ROWS:
            yield Span(start_at, quarter_at)
            start_at, load = quarter_at, 0
        load += rows
    yield Span(start_at, 2**60)
