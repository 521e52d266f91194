"""What has been sent to whom, kept in the store, and when to try again what has not."""

import logging
from collections.abc import Collection, Hashable, Mapping

import polars as pl

from jobmeter.reports.queries import ask
from jobmeter.schemas.text import printable
from jobmeter.schemas.units import HOUR_MS, MINUTE_MS
from jobmeter.sinks.store import Store

Refusals = Mapping[str, str]
"""For each recipient who did not get something, why not."""

log = logging.getLogger(__name__)


class Deliveries:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._retries: dict[Hashable, tuple[int, int]] = {}

    def made(self, series: Collection[str]) -> dict[tuple[str, str, str], int]:
        """When each (series, recipient, item) was first sent."""
        return {row[:3]: row[3] for row in ask(self._store, "deliveries", series=list(series)).iter_rows()}

    def is_resting(self, series: str, item: str, now_at: int) -> bool:
        return now_at < self._retries.get((series, item), (0, 0))[0]

    def record(
        self, series: str, item: str, recipients: Collection[str], refusals: Refusals, now_at: int
    ) -> None:
        """After a refusal the item rests for a minute, and twice as long each time, up to an hour."""
        reached = [(series, recipient, item, now_at) for recipient in recipients if recipient not in refusals]
        columns = ["series", "recipient", "item", "sent_at"]
        self._store.insert("deliveries", pl.DataFrame(reached, columns, orient="row"))
        _, rest_ms = self._retries.pop((series, item), (0, MINUTE_MS))
        if refusals:
            self._retries[series, item] = now_at + rest_ms, min(2 * rest_ms, HOUR_MS)
        for recipient, reason in refusals.items():
            minutes = rest_ms // MINUTE_MS
            log.warning("Not sent to %s: %s Trying again in %d min.", recipient, printable(reason), minutes)
