"""Starting the services and roles together, and waiting for them to catch up."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from jobmeter.broker import Kafka, open_broker
from jobmeter.children import Child
from jobmeter.roles import spawn
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import INPUTS, USAGE, Kind
from jobmeter.services import open_store
from jobmeter.settings import Settings
from jobmeter.sinks.history import StoredHistory
from jobmeter.sinks.store import Store
from jobmeter.streams.owner import READ

ACCOUNTING = ("streams", "sink")


@dataclass(frozen=True)
class Pipeline:
    store: Store
    kafka: Kafka
    children: list[Child]

    def drain(self) -> None:
        """Wait until all that has been published so far is in the reports."""
        self._await_commits("streams", READ)
        self._await_commits("sink", INPUTS)
        history = StoredHistory(self.store)
        marks = set(history.dirty()["id"])
        self._await(lambda: marks.isdisjoint(history.dirty()["id"]))
        self._await_commits("sink", USAGE)

    def _await_commits(self, role: str, kinds: Sequence[Kind]) -> None:
        kafka = self.kafka
        places = [(kind, partition) for kind in kinds for partition in range(kafka.partitions(kind))]
        ends = {(kind, partition): kafka.ends([kind], partition)[kind] for kind, partition in places}
        self._await(
            lambda: all(
                kafka.committed(role, [kind], partition)[kind] >= end
                for (kind, partition), end in ends.items()
            )
        )

    def _await(self, done: Callable[[], bool]) -> None:
        while not done():
            for child in self.children:
                if (code := child.exit_code()) is not None:
                    raise JobmeterError(
                        f"{child.name} stopped with status {code}. Nothing is lost; run this again."
                    )
            time.sleep(0.1)


@contextmanager
def open_pipeline(settings: Settings, roles: Sequence[str] | None = None) -> Iterator[Pipeline]:
    """Start `roles`, or by default whichever of the stream worker and the sink are not running."""
    with ExitStack() as stack:
        store = stack.enter_context(open_store(settings, serve=True))
        kafka = stack.enter_context(open_broker(settings))
        if roles is None:
            roles = [role for role in ACCOUNTING if kafka.child or not kafka.is_running(role)]
        children = [spawn(role, settings) for role in roles]
        stack.callback(_stop, children)
        yield Pipeline(store, kafka, [*filter(None, [kafka.child]), *children])


def _stop(children: Sequence[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.stop()
