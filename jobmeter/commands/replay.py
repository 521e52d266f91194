"""`jobmeter replay`."""

import re
import time
from collections.abc import Iterable, Iterator
from datetime import date

import polars as pl

from jobmeter.broker import open_broker
from jobmeter.commands.terminal import span_of
from jobmeter.console import say
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import Poll
from jobmeter.schemas.units import DAY_MS, SECOND_MS, Span
from jobmeter.services import open_store
from jobmeter.settings import TOPIC_PREFIX, Settings
from jobmeter.sinks import retention
from jobmeter.sinks.replay import stored_polls
from jobmeter.sinks.store import sql


def replay(
    settings: Settings, first: date | None, last: date | None, speed: float | None, prefix: str | None
) -> None:
    prefix = prefix or f"{settings.topic_prefix}-replay"
    if not re.match(TOPIC_PREFIX, prefix):
        raise JobmeterError("--prefix may hold only letters, digits, dots, dashes and underscores.")
    span = span_of(first, last, settings.timezone)
    sent = 0

    def counted(polls: Iterable[tuple[int, Poll]]) -> Iterator[Poll]:
        nonlocal sent
        for _, poll in polls:
            sent += poll.records.height
            yield poll

    with (
        open_store(settings) as store,
        open_broker(settings.model_copy(update={"topic_prefix": prefix})) as kafka,
    ):
        day_at = pl.col("day_at")
        gone = store.query(sql("jobmeter.sinks", "expiries")).filter(
            pl.col("stage") == retention.DROPPED, day_at + DAY_MS > span.start_at, day_at < span.end_at
        )
        if gone.height:
            say(f"The samples of {gone.height:,} days have expired, and cannot be replayed.")
        polls = stored_polls(store, span, max(1, int(speed * SECOND_MS / 4)) if speed else None)
        kafka.publisher().send(counted(_paced(polls, span, speed) if speed else polls))
    say(f"Published {sent:,} records to {prefix}.*")


def _paced(polls: Iterable[tuple[int, Poll]], span: Span, speed: float) -> Iterator[tuple[int, Poll]]:
    """The clock runs from the first event in the span. What lies outside it goes without waiting."""
    began: tuple[int, float] | None = None
    for at, poll in polls:
        if span.start_at <= at < span.end_at:
            began = began or (at, time.monotonic())
            time.sleep(max(0, began[1] + (at - began[0]) / SECOND_MS / speed - time.monotonic()))
        yield at, poll
