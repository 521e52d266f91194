"""Which summaries are due, and sending each once."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from jobmeter.reports import coverage, periods, usage
from jobmeter.reports.cost import Prices
from jobmeter.reports.deliveries import Deliveries
from jobmeter.reports.mail import smtp
from jobmeter.reports.mail.message import compose, digest
from jobmeter.reports.periods import Days
from jobmeter.reports.settings import Mail
from jobmeter.reports.usage import Request
from jobmeter.schemas.units import HOUR_MS, MINUTE_MS
from jobmeter.sinks.store import Store

WAIT_MS = 6 * HOUR_MS
WAIT_AFTER_START_MS = 15 * MINUTE_MS  # after downtime, the collectors are catching up too
MOST_CAUGHT_UP = 31

_JOINED = ""


class Series(NamedTuple):
    """The summaries of one kind of period, for all VCs or one."""

    period: str
    cluster: str | None = None
    vc: str | None = None

    @property
    def name(self) -> str:
        return digest(json.dumps(self))

    def request(self, days: Days, prices: Prices) -> Request:
        chosen = Request(self.period, timezone=prices.timezone, cluster=self.cluster, vc=self.vc)
        return replace(chosen, prices=prices).over(days)


def subscriptions(mail: Mail) -> dict[Series, list[str]]:
    readers: dict[Series, list[str]] = defaultdict(list)
    for period in mail.periods:
        readers[Series(period)] += mail.admins
    for owners in mail.owners:
        for period in mail.periods if owners.periods is None else owners.periods:
            readers[Series(period, owners.cluster, owners.vc)] += owners.to
    return {series: list(dict.fromkeys(to)) for series, to in readers.items() if to}


class Postman:
    def __init__(self, store: Store, mail: Mail, prices: Prices, started_at: int) -> None:
        self._store, self._mail, self._prices = store, mail, prices
        self._started_at = started_at
        self._deliveries = Deliveries(store)

    def send_due(self, now_at: int) -> Iterator[None]:
        """Yields after each message, where it is safe to stop."""
        readers = subscriptions(self._mail)
        made = self._deliveries.made([series.name for series in readers])
        stored = usage.stored_days(self._store, Request(timezone=self._prices.timezone))
        for series, to in readers.items():
            name = series.name
            if new := [reader for reader in to if (name, reader, _JOINED) not in made]:
                self._deliveries.record(name, _JOINED, new, {}, now_at)
            # A reader's first summary is of the last period that was complete when they joined.
            firsts = {reader: self._last(series, made.get((name, reader, _JOINED), now_at)) for reader in to}
            for days in self._recent(series, now_at):
                item = str(days.first)
                owed = [
                    reader for reader in to if firsts[reader] <= days and (name, reader, item) not in made
                ]
                if not owed or not stored or days.last < stored.first:
                    continue
                request = series.request(days, self._prices)
                if not self._deliveries.is_resting(name, item, now_at) and self._is_ready(
                    request, days, now_at
                ):
                    message = compose(self._store, request, self._mail, to, f"{name} {item}", now_at)
                    self._deliveries.record(name, item, owed, smtp.send(self._mail, message, owed), now_at)
                    yield

    def _last(self, series: Series, at: int) -> Days:
        return periods.last_complete(series.period, at, self._prices.timezone)

    def _recent(self, series: Series, now_at: int) -> list[Days]:
        recent = [self._last(series, now_at)]
        while len(recent) < MOST_CAUGHT_UP:
            recent.insert(0, recent[0].before())
        return recent

    def _is_ready(self, request: Request, days: Days, now_at: int) -> bool:
        span = days.span(request.timezone)
        if now_at >= max(span.end_at + WAIT_MS, self._started_at + WAIT_AFTER_START_MS):
            return True
        return coverage.assess(self._store, request, span, now_at).is_final
