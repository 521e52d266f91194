"""Keeps each day's sums, and deletes what is superseded or past its retention. One is enough for a store."""

from itertools import takewhile

from jobmeter.roles import stop_signal
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.units import QUARTER_MS, SECOND_MS, Span
from jobmeter.services import open_store
from jobmeter.settings import Settings
from jobmeter.sinks import days, retention
from jobmeter.sinks.history import StoredHistory
from jobmeter.sinks.store import Store
from jobmeter.streams import late
from jobmeter.superseding import supersede

LEAST_PAUSE_MS = 30 * SECOND_MS
REST_PER_LOOK = 100  # a look for changed days reads all of history, and may take 1% of the time


def wanted(settings: Settings) -> bool:
    return True


def run(settings: Settings) -> None:
    stopping = stop_signal()
    with open_store(settings) as store:
        expired_at = 0
        while not stopping.is_set():
            if now_at() >= expired_at + retention.PAUSE_MS:
                since_at = expired_at - retention.PAUSE_MS  # early, as the store has its own clock
                supersede(store, settings.windowing, since_at)
                expire(store, settings, expired_at := now_at())
            began_at = now_at()
            summed = list(takewhile(lambda _: not stopping.is_set(), days.add_up(store, began_at)))
            rest_ms = 0 if summed else min(REST_PER_LOOK * (now_at() - began_at), retention.PAUSE_MS)
            stopping.wait(max(rest_ms, LEAST_PAUSE_MS) / SECOND_MS)


def expire(store: Store, settings: Settings, at: int) -> None:
    def summarise(cluster: str, span: Span) -> None:
        list(
            late.write_directly(
                StoredHistory(store), cluster, set(range(*span, QUARTER_MS)), settings.windowing
            )
        )

    retention.expire(store, at, summarise)
