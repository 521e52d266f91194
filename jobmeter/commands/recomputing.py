"""Bringing rollups up to date, for the commands that change what is stored."""

from collections import deque
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import polars as pl

from jobmeter.commands.terminal import follow
from jobmeter.schemas.clock import now_at
from jobmeter.settings import Settings
from jobmeter.sinks import days
from jobmeter.sinks.history import StoredHistory
from jobmeter.sinks.store import Store
from jobmeter.streams import late

_RESULTS = ("job_states", "user_windows", "vc_windows", "allocation_windows")


class _WritingBehind(StoredHistory):
    """Stores one span's results while the next is computed, since an insert keeps only one core busy."""

    def __init__(self, store: Store, writer: Executor) -> None:
        super().__init__(store)
        self._writer = writer
        self._writes: deque[Future[None]] = deque()

    def save(self, table: str, rows: pl.DataFrame) -> None:
        if table in _RESULTS:
            self.wait(until_left=len(_RESULTS) - 1)
            self._writes.append(self._writer.submit(super().save, table, rows))
        else:
            super().save(table, rows)

    def wait(self, until_left: int = 0) -> None:
        while len(self._writes) > until_left:
            self._writes.popleft().result()


def recompute(store: Store, settings: Settings, cluster: str, quarter_starts: set[int]) -> None:
    if quarter_starts:
        with ThreadPoolExecutor(1) as writer:
            history = _WritingBehind(store, writer)
            follow("Adding up", late.write_directly(history, cluster, quarter_starts, settings.windowing))
            history.wait()


def add_up_days(store: Store) -> None:
    follow("Adding up days", days.add_up(store, now_at()))
