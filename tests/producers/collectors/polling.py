"""A poller whose polls are kept, and what the kernel makes of them."""

import polars as pl

from jobmeter.producers.collectors.poller import Poller
from jobmeter.producers.collectors.settings import SourceSettings
from jobmeter.schemas.frames import CAPACITY, JOBS, SAMPLES
from jobmeter.streams.kernel.jobs import resolve
from tests.events import at

T0 = at("2026-03-10T09:00")


def minute(count):
    return T0 + round(count * 60_000)


def source(**table):
    return SourceSettings(sources=[{"cluster": "c", **table}]).sources[0]


class Polling:
    def __init__(self, settings, folder):
        self.settings, self._folder, self.polls = settings, folder, []
        self.poller = Poller(settings, folder, self.polls.extend)

    def poll(self, now_at):
        return self.poller.poll(now_at)

    def restart(self):
        self.poller.close()
        self.poller = Poller(self.settings, self._folder, self.polls.extend)

    def close(self):
        self.poller.close()

    def records(self, kind):
        return pl.concat([kind.empty(), *(poll.records for poll in self.polls if poll.kind == kind)])

    def latest(self, kind):
        return next(poll.records for poll in reversed(self.polls) if poll.kind == kind)

    @property
    def jobs(self):
        return resolve(self.records(JOBS)).jobs.sort("job_id").to_dicts()

    @property
    def tenures(self):
        return resolve(self.records(JOBS)).tenures.sort("start_at", "allocation_id").to_dicts()

    @property
    def samples(self):
        return self.records(SAMPLES).to_dicts()

    def size(self, kind, **where):
        """GPUs, cores and GiB in the last poll."""
        rows = self.latest(CAPACITY).filter(kind=kind, **where)
        gpus, cpus, memory = rows.select("gpu_milli", "cpu_milli", "memory_mib").sum().row(0)
        return gpus / 1000, cpus / 1000, memory / 1024


def held(*pollings):
    """GPU-, core- and GiB-minutes."""
    holdings = resolve(pl.concat(polling.records(JOBS) for polling in pollings)).holdings
    length = pl.col("end_at") - pl.col("start_at")
    gpus, cpus, memory = holdings.select((pl.col("gpu_milli", "cpu_milli", "memory_mib") * length).sum()).row(
        0
    )
    return gpus / 60_000_000, cpus / 60_000_000, memory / (60_000 * 1024)


def pick(row, *names):
    return tuple(row[name] for name in names)
