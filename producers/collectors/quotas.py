"""Dated quotas, from the settings to capacity records."""

from collections.abc import Sequence
from datetime import datetime, time
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from jobmeter.producers.collectors import disk
from jobmeter.producers.collectors.poller import Deliver
from jobmeter.producers.collectors.settings import Quota
from jobmeter.schemas.frames import CAPACITY, Poll
from jobmeter.schemas.units import DAY_MS, RESOURCES, SECOND_MS

SOURCE = "settings"
FILE = "quotas.arrow"
AHEAD_MS = DAY_MS // 2  # a record more than a day ahead would be refused

_OWNER = ["cluster", "vc", "gpu_model"]
_DATES = pl.Schema({**dict.fromkeys(_OWNER, pl.String()), "since": pl.Int64()})
_COLUMNS = pl.Schema({**_DATES, **{resource.amount: pl.Int64() for resource in RESOURCES}})


def send_quotas(quotas: Sequence[Quota], timezone: str, folder: Path, deliver: Deliver, now_at: int) -> None:
    """Deliver the quotas that are due.

    A record cannot be unsent. So every date that was ever sent is sent again, with the amounts that the
    settings now give for it, and a quota that was deleted or moved leaves no trace.
    """
    stated = pl.DataFrame([_row(quota, timezone) for quota in quotas], _COLUMNS, orient="row")
    stated = stated.filter(pl.col("since") <= now_at + AHEAD_MS).sort("since")
    sent = disk.load(disk.prepare(folder) / FILE)
    dates = pl.concat([stated.select(*_DATES), *([] if sent is None else [sent])]).unique().sort("since")
    if dates.is_empty():
        return
    disk.save(folder / FILE, dates)
    records = dates.join_asof(stated, on="since", by=_OWNER, check_sortedness=False)
    records = records.with_columns(kind=pl.lit("quota"), observed_at=now_at)
    deliver(
        [
            Poll(CAPACITY, cluster, SOURCE, CAPACITY.complete(rows), backfill=True)
            for (cluster,), rows in records.group_by("cluster")
        ]
    )


def _row(quota: Quota, timezone: str) -> tuple[Any, ...]:
    since = int(datetime.combine(quota.since, time(), ZoneInfo(timezone)).timestamp()) * SECOND_MS
    scaled = [(quota.gpus, 1000), (quota.cpus, 1000), (quota.memory_gib, 1024)]
    amounts = [None if amount is None else round(amount * scale) for amount, scale in scaled]
    return quota.cluster, quota.vc, quota.gpu_model, since, *amounts
