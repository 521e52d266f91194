"""`jobmeter import`: history from files, straight into the store or through Kafka."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from jobmeter.console import say
from jobmeter.pipeline import open_pipeline
from jobmeter.producers.importers import philly
from jobmeter.schemas import limits
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import JOBS, Poll
from jobmeter.services import open_store
from jobmeter.settings import Settings
from jobmeter.sinks.events import store_poll
from jobmeter.sinks.history import StoredHistory
from jobmeter.streams import late
from jobmeter.streams.kernel.attribution import reach
from jobmeter.streams.kernel.intervals import quarters


def import_files(
    settings: Settings, paths: Sequence[Path], cluster: str, timezone: str, via_kafka: bool
) -> None:
    polls = []
    for path in paths:
        records, refused = limits.refuse(JOBS, philly.read(path, timezone), pl.lit(now_at()))
        if refused.height:
            raise JobmeterError(f"{path}: job {refused['job_id'][0]}: {refused['reason'][0]}.")
        source = "import-" + hashlib.sha256(path.read_bytes() + timezone.encode()).hexdigest()[:12]
        polls.append(Poll(JOBS, cluster, source, records, backfill=True))
    if via_kafka:
        with open_pipeline(settings) as pipeline:
            pipeline.kafka.publisher().send(polls)
            pipeline.drain()
    else:
        with open_store(settings) as store:
            history = StoredHistory(store)
            for poll in polls:
                store_poll(store, poll)
                dirty = quarters(reach(history.extents(cluster, poll.source)))
                list(late.write_directly(history, cluster, dirty, settings.windowing))
    say(f"Imported {sum(poll.records['job_id'].n_unique() for poll in polls)} jobs into {cluster!r}.")
