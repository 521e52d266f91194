"""Keeps each day's sums, and deletes what is past its retention. One is enough for a store."""

from jobmeter.roles import stop_signal
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.units import QUARTER_MS, SECOND_MS, Span
from jobmeter.services import open_store
from jobmeter.settings import Settings
from jobmeter.sinks import days, retention
from jobmeter.sinks.history import StoredHistory
from jobmeter.sinks.store import Store
from jobmeter.streams import late


def wanted(settings: Settings) -> bool:
    return True


def run(settings: Settings) -> None:
    stopping = stop_signal()
    with open_store(settings) as store:
        while not stopping.is_set():
            expire(store, settings, now_at())
            for _ in days.add_up(store, now_at()):
                if stopping.is_set():
                    return
            stopping.wait(retention.PAUSE_MS / SECOND_MS)


def expire(store: Store, settings: Settings, at: int) -> None:
    def summarise(cluster: str, span: Span) -> None:
        list(
            late.write_directly(
                StoredHistory(store), cluster, set(range(*span, QUARTER_MS)), settings.windowing
            )
        )

    retention.expire(store, at, summarise)
