"""Polling a stand-in scheduler by the minute, and asking the kernel what each VC held."""

import polars as pl

from jobmeter.schemas.frames import JOBS
from jobmeter.streams.kernel.jobs import resolve
from tests.producers.collectors.polling import Polling, minute, source


def held_s(records, amount="gpu_milli"):
    """Seconds of whole GPUs, cores or MiB, for each VC."""
    holdings = resolve(records if isinstance(records, pl.DataFrame) else JOBS.records(records)).holdings
    total = (pl.col(amount) * (pl.col("end_at") - pl.col("start_at"))).sum()
    scale = 1000 if amount == "memory_mib" else 1_000_000
    return {vc: held / scale for vc, held in holdings.group_by("vc").agg(total).rows() if held}


class Watch(Polling):
    def __init__(self, fake, **settings):
        super().__init__(source(**fake.settings() | settings), fake.folder / "state")
        self._fake = fake

    def poll(self, minutes):
        self._fake.now_at = minute(minutes)
        self.seen = super().poll(self._fake.now_at)
        self.notes = " ".join(self.seen.notes)
        return self

    def held_s(self, amount="gpu_milli"):
        return held_s(self.records(JOBS), amount)

    def capacity(self, kind, by="vc", amount="gpu_milli"):
        return dict(self.seen.capacity.filter(kind=kind).select(by, amount).rows())
