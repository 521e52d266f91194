"""What the benchmarks share: a broker, a store in a process of its own, seeded events, and timing."""

import logging
import os
import signal
import statistics
import sys
import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from jobmeter.broker import open_broker
from jobmeter.children import Child
from jobmeter.producers.simulator import Simulator
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.units import HOUR_MS, SECOND_MS, Span, floor_to
from jobmeter.settings import exactly

logging.getLogger("librdkafka").setLevel(logging.CRITICAL)
SEED, ROUNDS = int(os.environ.get("SEED", 11)), int(os.environ.get("ROUNDS", 3))
_STORE = """
import sys, threading, pathlib
from jobmeter.embedded.clickhouse import open_clickhouse
with open_clickhouse(pathlib.Path(sys.argv[1]), serve=True):
    threading.Event().wait()
"""


class Services:
    def __init__(self, folder, kafka, store):
        self.folder, self.kafka, self.store = folder, kafka, store

    def installation(self, partitions=1):
        """Settings with a database and topics of their own."""
        name, options = f"bench{uuid.uuid4().hex[:8]}", dict(self.kafka.connection)
        return exactly(
            data_dir=self.folder,
            clickhouse=f"{(self.folder / 'clickhouse' / 'address').read_text()}/{name}",
            kafka=options.pop("bootstrap.servers"),
            kafka_options=options | {"session.timeout.ms": 45_000},  # longer than any pause
            topic_prefix=name,
            partitions=partitions,
        )


@contextmanager
def services():
    with tempfile.TemporaryDirectory(prefix="jobmeter-bench-") as name:
        folder = Path(name)
        store = Child("store", [sys.executable, "-c", _STORE, name])
        with (
            closing(store),
            open_broker(exactly(data_dir=folder, embedded={"kafka_heap_mib": 1024})) as kafka,
        ):
            wait_until((folder / "clickhouse" / "address").exists)
            yield Services(folder, kafka, store)


def simulator(hours, **options):
    """A cluster of 2,000 GPUs sampled every 10 seconds, ending in the last hour."""
    end_at = floor_to(now_at(), HOUR_MS)
    usual = {"gpus": 2000, "teams": 20, "users": 300, "sample_ms": 10 * SECOND_MS, "poll_ms": 30 * SECOND_MS}
    return Simulator(Span(end_at - int(hours * HOUR_MS), end_at), **{"seed": SEED} | usual | options)


def wait_until(done, within_s=900, every_s=0.05):
    deadline_s = time.monotonic() + within_s
    while not done():
        if time.monotonic() > deadline_s:
            raise TimeoutError(done)
        time.sleep(every_s)


def cpu_s(*children):
    return sum(sum(psutil.Process(child.pid).cpu_times()[:2]) for child in children)


def peak_mib(child):
    return int(Path(f"/proc/{child.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def paused(*children):
    """Lets a backlog build up for warm processes."""
    for child in children:
        os.kill(child.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for child in children:
            os.kill(child.pid, signal.SIGCONT)


def spread(values, form=",.0f"):
    """The median, and the range."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
