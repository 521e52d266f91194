"""Bringing rollups up to date, for the commands that change what is stored."""

from jobmeter.commands.terminal import follow
from jobmeter.schemas.clock import now_at
from jobmeter.settings import Settings
from jobmeter.sinks import days
from jobmeter.sinks.history import StoredHistory
from jobmeter.sinks.store import Store
from jobmeter.streams import late


def recompute(store: Store, settings: Settings, cluster: str, quarter_starts: set[int]) -> None:
    if quarter_starts:
        steps = late.write_directly(StoredHistory(store), cluster, quarter_starts, settings.windowing)
        follow("Adding up", steps)


def add_up_days(store: Store) -> None:
    follow("Adding up days", days.add_up(store, now_at()))
