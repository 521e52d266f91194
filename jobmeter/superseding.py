"""A table that was imported before a collector began gives way to it, as if it had been imported after.

That matters only for the rows whose keys could not be foreseen: unnumbered tasks, and jobs of Kubernetes,
Nomad or OpenPAI. Any other row has the collector's keys already.
"""

import logging

import polars as pl

from jobmeter.producers.importers import overlaps
from jobmeter.schemas.frames import JOBS, Poll
from jobmeter.schemas.limits import FIRST_AT, LAST_AT
from jobmeter.schemas.topics import EVERYTHING
from jobmeter.sinks import known
from jobmeter.sinks.events import store_poll
from jobmeter.sinks.history import StoredHistory
from jobmeter.sinks.store import Store, portions, sql
from jobmeter.streams import late
from jobmeter.streams.kernel.attribution import reach
from jobmeter.streams.kernel.intervals import quarters
from jobmeter.streams.ports import Windowing
from jobmeter.streams.revisions import Revisions

_DELETED_AT_ONCE = 4000  # they are named in one parameter

log = logging.getLogger(__name__)


def supersede(store: Store, windowing: Windowing, since_at: int = 0) -> None:
    """Compare tables with the records that collectors have sent since `since_at`. Repeats do no harm."""
    for cluster, records in known.contested(store, since_at):
        collected = records.filter(~pl.col("imported"))
        for (source,), rows in records.filter("imported").group_by("source"):
            gone, renamed = overlaps.give_way(rows, collected)
            if gone.height:
                log.info("%d rows of %s in %s give way to a collector's.", gone.height, source, cluster)
                store_poll(store, Poll(JOBS, cluster, source, renamed))
                _delete(store, windowing, cluster, source, gone)


def _delete(store: Store, windowing: Windowing, cluster: str, source: str, gone: pl.DataFrame) -> None:
    history, job_ids = StoredHistory(store), gone["job_id"].unique().to_list()
    namesakes = history.jobs_named(cluster, job_ids, EVERYTHING)
    starts = quarters(reach(namesakes.select(start_at=FIRST_AT, end_at=LAST_AT)))
    history.mark_dirty(cluster, late.blocks(starts), history.claim(cluster)[0])  # in case we stop halfway
    for rows in gone.iter_slices(_DELETED_AT_ONCE):
        text = sql("jobmeter.sinks", "delete_records")
        store.command(text, cluster=cluster, source=source, lines=rows["line"].to_list())
    revision = Revisions(cluster, history.claim(cluster)[0]).take()  # outranks whoever has read the rows
    for some in portions(job_ids):
        store.command(sql("jobmeter.sinks", "hide_jobs"), cluster=cluster, job_ids=some, revision=revision)
    list(late.write_directly(history, cluster, starts, windowing))
