"""The collector loop: a thread for each source, and one that empties the spool into Kafka."""

import gc
import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from jobmeter.producers.collectors.poller import Poller
from jobmeter.producers.collectors.quotas import send_quotas
from jobmeter.producers.collectors.settings import SourceSettings
from jobmeter.producers.collectors.source import Source
from jobmeter.producers.collectors.spool import Spool
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.topics import Publish

LONGEST_BACKOFF_S = 120  # or the interval, if that is longer
QUOTAS_EVERY_S = 3600
SEND_EVERY_S = 0.2
RECONNECT_S = 2
STOP_WITHIN_S = 5  # for the last polls, and again for sending them

Connect = Callable[[], AbstractContextManager[Publish]]

log = logging.getLogger(__name__)


def relax_gc() -> None:
    """For the whole process. A poll makes a great many objects and few cycles, and each scan visits them."""
    gc.set_threshold(500_000)


def open_spool(settings: SourceSettings, folder: Path) -> Spool:
    return Spool(folder / "spool", settings.spool_mib)


def collect(
    settings: SourceSettings, timezone: str, folder: Path, connect: Connect, stopping: threading.Event
) -> None:
    """Run until `stopping` is set. No failure of a source or of Kafka ends it."""
    spool, polled = open_spool(settings, folder), threading.Event()

    def quotas() -> float:
        send_quotas(settings.quotas, timezone, folder, spool.put, now_at())
        return QUOTAS_EVERY_S

    # Pollers are made here, so that a folder that cannot be used stops the role with its cause.
    pollers = [(source, Poller(source, folder, spool.put)) for source in settings.sources]
    threads = [_start(partial(_follow, source, poller, stopping)) for source, poller in pollers]
    threads.append(_start(partial(repeat, "Quotas", quotas, RECONNECT_S, LONGEST_BACKOFF_S, stopping)))
    sender = _start(partial(_forward, spool, connect, polled))
    stopping.wait()
    deadline_s = time.monotonic() + STOP_WITHIN_S
    for thread in threads:
        thread.join(max(0, deadline_s - time.monotonic()))
    polled.set()
    sender.join(STOP_WITHIN_S)


def repeat(
    title: str, step: Callable[[], float], first_s: float, longest_s: float, stopping: threading.Event
) -> None:
    """Call `step`, which says how soon after its start to call it again. Failures back off, doubling."""
    backoff_s, trouble = first_s, ""
    while not stopping.is_set():
        began_s = time.monotonic()
        try:
            wait_s = step() + began_s - time.monotonic()
        except Exception as error:
            if str(error) != trouble:
                expected = isinstance(error, JobmeterError | OSError)
                log.warning("%s: %s", title, error, exc_info=not expected)
            wait_s = backoff_s * random.uniform(0.75, 1)  # so that collectors do not return all at once
            backoff_s, trouble = min(2 * backoff_s, longest_s), str(error)
        else:
            if trouble and not stopping.is_set():
                log.warning("%s: working again.", title)
            backoff_s, trouble = first_s, ""
        stopping.wait(wait_s)


def _follow(source: Source, poller: Poller, stopping: threading.Event) -> None:
    noted: set[str] = set()

    def step() -> float:
        seen = poller.poll(now_at())
        for note in seen.notes:
            if note not in noted:
                noted.add(note)
                log.warning("%s: %s", source.title, note)
        return 0 if seen.behind else source.interval_seconds

    with closing(poller):
        interval_s = source.interval_seconds
        repeat(source.title, step, interval_s / 4, max(interval_s, LONGEST_BACKOFF_S), stopping)
        with suppress(JobmeterError, OSError):
            step()  # a watch holds what it has heard since the last poll


def _forward(spool: Spool, connect: Connect, stopping: threading.Event) -> None:
    connection = ExitStack()
    publish: Publish | None = None

    def step() -> float:
        nonlocal publish
        try:
            publish = publish or connection.enter_context(connect())
            spool.send(publish)
        except Exception:
            publish = None
            connection.close()
            raise
        return SEND_EVERY_S

    with connection:
        repeat("Sending polls, which wait on disk", step, RECONNECT_S, 4 * RECONNECT_S, stopping)
        if publish:
            with suppress(JobmeterError, OSError):
                spool.send(publish)


def _start(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, daemon=True)  # one that hangs must not keep the process alive
    thread.start()
    return thread
