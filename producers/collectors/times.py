"""Schedulers' times, and the spans that their readings of the moment stand for."""

from collections.abc import Container
from datetime import datetime

from jobmeter.schemas.limits import EARLIEST_AT
from jobmeter.schemas.units import SECOND_MS, Span

MISSED_POLLS = 2  # more than this is a pause


def parse_at(text: str | None) -> int | None:
    """An RFC 3339 time. Go programs write the year 1, or 1970, for one that is not set."""
    at = int(datetime.fromisoformat(text).timestamp() * SECOND_MS) if text else 0
    return at if at >= EARLIEST_AT else None


class Readings:
    """A task's reading stands for the time since its last one, unless there was a pause between them."""

    def __init__(self, interval_ms: int) -> None:
        self._interval_ms = interval_ms
        self._latest: dict[str, dict[str, int]] = {}

    def span(
        self, allocation: str, task: str, read_at: int, started_at: int, stands_for_ms: int
    ) -> Span | None:
        """None if the reading is not new. A first one, or one after a pause, covers `stands_for_ms`."""
        tasks = self._latest.setdefault(allocation, {})
        last_at = tasks.get(task, 0)
        tasks[task] = max(last_at, read_at)
        if read_at - last_at > max(self._interval_ms, stands_for_ms) + MISSED_POLLS * self._interval_ms:
            last_at = read_at - stands_for_ms
        start_at = max(last_at, started_at)
        return Span(start_at, read_at) if start_at < read_at else None

    def keep(self, allocations: Container[str]) -> None:
        self._latest = {name: tasks for name, tasks in self._latest.items() if name in allocations}
