"""What the stream worker needs from the store. The wiring supplies it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from jobmeter.schemas.policy import Policy
from jobmeter.schemas.topics import Position
from jobmeter.schemas.units import MINUTE_MS, Span


@dataclass(frozen=True)
class Windowing:
    grace_ms: int = 2 * MINUTE_MS
    """How long after the slowest live source's mark a window stays open."""


class History(Protocol):
    """The store. Reads leave out what the sink took from Kafka at or after `upto`."""

    def jobs_in(self, cluster: str, span: Span, upto: Position) -> pl.DataFrame:
        """All records of every job that has a record in `span`."""

    def jobs_named(self, cluster: str, job_ids: Sequence[str], upto: Position) -> pl.DataFrame: ...

    def samples_in(self, cluster: str, span: Span, upto: Position) -> pl.DataFrame: ...

    def event_counts(self, cluster: str, span: Span) -> pl.DataFrame:
        """Intervals of whole quarter hours, with the `jobs` (records), `samples` and `sampled_ms` over each.

        `owners` is about how many VCs, users and GPU models combine in all of `span`.
        """

    def summaries_in(self, cluster: str, span: Span) -> tuple[list[int], pl.DataFrame]:
        """The days in `span` whose raw samples have expired, and the summaries that stand in for them."""

    def extents_between(self, log: str, offsets: range) -> pl.DataFrame:
        """The intervals, with their `cluster`, that the events stored from these offsets bear on."""

    def revoked(self, cluster: str) -> list[str]: ...

    def policy(self) -> Policy: ...

    def claim(self, cluster: str) -> tuple[int, int]:
        """Begin an epoch above all before it. Returns it and the last floor saved."""

    def save_floor(self, cluster: str, floor_at: int) -> None: ...

    def mark_dirty(self, cluster: str, blocks: Sequence[Collection[int]], epoch: int) -> None:
        """Note durably that these quarter hours need recomputing. `epoch` is a direct writer's, or 0."""

    def dirty(self) -> pl.DataFrame:
        """Unsettled marks, oldest first: `id`, `cluster`, `quarters` and `epoch`."""

    def provisional(self) -> pl.DataFrame:
        """The `cluster` and `start_at` of each stored quarter hour that is not closed."""

    def settle(self, ids: Sequence[int]) -> None: ...

    def save(self, table: str, rows: pl.DataFrame) -> None:
        """Begin to store rows, in the order of the calls."""

    def await_saves(self) -> None:
        """Returns once all that was saved is on disk, or raises."""
