"""Keeps one cluster's published windows in step with its events."""

from collections.abc import Callable

import polars as pl

from jobmeter.schemas import codec
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.frames import JOBS, SAMPLES, USAGE_USER, USAGE_VC, Kind
from jobmeter.schemas.limits import LAST_AT
from jobmeter.schemas.topics import Message, Position, Publish
from jobmeter.schemas.units import HOUR_MS, MINUTE_MS, QUARTER_MS, Span, floor_to
from jobmeter.streams import late
from jobmeter.streams.kernel.jobs import detach
from jobmeter.streams.kernel.windows import Windows
from jobmeter.streams.ledger import FOREVER, Ledger
from jobmeter.streams.ports import History, Windowing
from jobmeter.streams.revisions import Revisions
from jobmeter.streams.watermark import Watermark

MAX_WAITING_ROWS = 1_500_000  # of samples and summaries, waiting for job records to catch up with them
SAMPLES_A_JOB_RECORD = 3  # in memory
_EVENT_AT = {JOBS: pl.col("observed_at"), SAMPLES: pl.col("end_at")}
_LAST_AT = {JOBS: LAST_AT, SAMPLES: pl.col("end_at")}


class Account:
    """`read` gives the position up to which this cluster's messages have been applied, for each topic."""

    def __init__(
        self,
        cluster: str,
        history: History,
        publish: Publish,
        windowing: Windowing,
        read: dict[Kind, Position],
    ) -> None:
        self.cluster = cluster
        self.read = read
        self._history = history
        self._publish = publish
        self._windowing = windowing
        self._watermark = Watermark()

    def load(self, fence: Callable[[], None]) -> None:
        """Begin a new epoch from the store, which must hold everything before `read`.

        `fence` raises unless this worker still owns the cluster. It comes after the claim, so that
        a successor's claim comes later still and outranks everything published here.
        """
        epoch, self._saved_at = self._history.claim(self.cluster)
        fence()
        self.revisions = Revisions(self.cluster, epoch)
        self._policy = self._history.policy()
        self._revoked = pl.col("source").is_in(self._history.revoked(self.cluster))
        self.ledger = Ledger(floor_to(self._saved_at, QUARTER_MS), self._policy.rules_for(self.cluster))
        self._sent: dict[tuple[Kind, int, int], int] = {}
        # Jobs that must stay in memory until the sink has stored the messages before `offset`.
        self.unstored = pl.DataFrame(schema={"job_id": pl.String, "offset": pl.Int64})
        recent = Span(self.ledger.floor_at, FOREVER)
        records = self._history.jobs_in(self.cluster, late.within_reach(recent), self.read[JOBS])
        self._described = [self.ledger.add_jobs(records, JOBS.empty())]
        self._heard: list[pl.DataFrame] = []  # job records that the ledger has yet to get
        self._applied = self.read[JOBS]
        self.ledger.add_samples(self._history.samples_in(self.cluster, recent, self.read[SAMPLES]))
        self.ledger.close(self._saved_at)
        self.ledger.late.clear()  # the time before the floor has been dealt with, or is marked

    def apply(self, kind: Kind, frames: pl.DataFrame, records: pl.DataFrame) -> None:
        records = records.filter(~self._revoked)
        latest = records.group_by("source").agg(latest_at=_EVENT_AT[kind].max())
        self._watermark.hear(kind, frames, latest.cast({"source": pl.String}))
        if frames["backfill"].any():
            history = records.filter(pl.col("offset").is_in(frames.filter("backfill")["offset"].implode()))
            last_at = history.select(_LAST_AT[kind].max()).item() or 0
            self.ledger.skip_to(floor_to(min(last_at, now_at() - self._windowing.grace_ms), QUARTER_MS))
        elif not self.ledger.floor_at and records.height:  # what a new cluster did before now is history too
            self.ledger.skip_to(floor_to(records.select(_EVENT_AT[kind].min()).item() - HOUR_MS, QUARTER_MS))
        offset = frames["offset"][-1] + 1
        if kind == SAMPLES:
            self.ledger.add_samples(records)
        elif records.height:
            self._heard.append(records)
        self.read[kind] = self.read[kind]._replace(offset=offset)

    def unflushed_rows(self) -> int:
        return self.ledger.sample_rows() + SAMPLES_A_JOB_RECORD * sum(map(len, self._heard))

    def forget_samples(self, read_through: dict[Kind, int]) -> None:
        """Let go of the raw samples that a flush would let go of."""
        self.ledger.forget_samples(self._closing_at(read_through))

    def flush(self, read_through: dict[Kind, int]) -> None:
        """Publish the windows that changed and mark the late ones. Commit once its saves are done."""
        self._add_jobs()
        if self._described:
            described = pl.concat(self._described).unique("job_id", keep="last")
            self._history.save("job_states", self.revisions.stamp(described))
            self._described.clear()
        closing_at = self._closing_at(read_through)
        for windows in self.ledger.windows(closing_at, self._policy.minutes_from(now_at())):
            self._emit(windows, closing_at, self._news)
        self.ledger.close(closing_at)
        self._sent = {key: digest for key, digest in self._sent.items() if key[2] >= self.ledger.floor_at}
        self._history.mark_dirty(self.cluster, late.blocks(self.ledger.late), epoch=0)
        self.ledger.late.clear()

    def committed(self, jobs_stored: int) -> None:
        """Follow a commit. The sink has stored the job messages before the offset `jobs_stored`."""
        if self.ledger.closed_at > self._saved_at:
            self._saved_at = self.ledger.closed_at
            self._history.save_floor(self.cluster, self._saved_at)
        self.unstored = self.unstored.filter(pl.col("offset") > jobs_stored)
        self.ledger.forget_jobs(self.unstored["job_id"])

    def correct(self, span: Span) -> None:
        """Recompute and publish a span before the floor. The store must hold everything before `read`."""
        upto = self.read[JOBS], self.read[SAMPLES]
        windows, described = late.recompute(self._history, self.cluster, span, upto)
        self._history.save("job_states", self.revisions.stamp(described))
        self._emit(windows, FOREVER, lambda _, table: table)

    def _add_jobs(self) -> None:
        """This waits for a flush, since it costs about as much for one record as for ten thousand."""
        if self._heard:
            records, self._heard = pl.concat(self._heard), []
            recalled = self._history.jobs_named(self.cluster, self.ledger.unknown(records), self._applied)
            self._described.append(self.ledger.add_jobs(records, recalled))
            heard = pl.concat([self.unstored, records.select("job_id", pl.col("offset") + 1)])
            self.unstored = detach(heard.group_by("job_id").max())
        self._applied = self.read[JOBS]

    def _closing_at(self, read_through: dict[Kind, int]) -> int:
        complete_at = self._watermark.at(read_through)
        if self.ledger.sample_rows() > MAX_WAITING_ROWS:  # the job records will correct these windows
            complete_at = max(complete_at, self._watermark.at({SAMPLES: read_through[SAMPLES]}))
        return max(self.ledger.raw_from_at, floor_to(complete_at - self._windowing.grace_ms, MINUTE_MS))

    def _emit(
        self, windows: Windows, closed_at: int, choose: Callable[[Kind, pl.DataFrame], pl.DataFrame]
    ) -> None:
        user, vc, allocation = (self.revisions.stamp_windows(table, closed_at) for table in windows)
        self._history.save("allocation_windows", allocation)
        messages = []
        for kind, table in (USAGE_USER, choose(USAGE_USER, user)), (USAGE_VC, choose(USAGE_VC, vc)):
            keys = table.select(pl.concat_str("cluster", "length_ms", "start_at", separator="/")).to_series()
            messages += [Message(kind, *pair) for pair in zip(keys, codec.encode(kind, table), strict=True)]
        self._publish(messages)

    def _news(self, kind: Kind, windows: pl.DataFrame) -> pl.DataFrame:
        """The windows that have begun, and differ from what this epoch last published."""
        windows = windows.filter(pl.col("start_at") < self.ledger.newest_at)
        keys = [
            (kind, length, start) for length, start in windows.select("length_ms", "start_at").iter_rows()
        ]
        digests = dict(zip(keys, windows.drop("revision").hash_rows(), strict=True))
        differs = [self._sent.get(key) != digest for key, digest in digests.items()]
        self._sent |= digests
        return windows.filter(pl.Series(differs, dtype=pl.Boolean))
