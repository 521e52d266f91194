"""`jobmeter rebuild`, and `imports` and `revoke`, which ends in a rebuild."""

from datetime import date

import polars as pl

from jobmeter.commands.recomputing import add_up_days, recompute
from jobmeter.commands.terminal import print_rows, span_of
from jobmeter.console import say
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.intervals import clip
from jobmeter.schemas.units import Span
from jobmeter.services import adopt_policy, open_store
from jobmeter.settings import Settings
from jobmeter.sinks import revocations
from jobmeter.sinks.history import StoredHistory
from jobmeter.sinks.store import sql
from jobmeter.streams.kernel.attribution import reach
from jobmeter.streams.kernel.intervals import quarters
from jobmeter.streams.revisions import Revisions
from jobmeter.superseding import supersede


def stored_quarters(history: StoredHistory, span: Span, cluster: str | None) -> dict[str, set[int]]:
    """Each cluster's quarter hours in `span` that hold, or should hold, anything."""
    extents = history.all_extents()
    if cluster is not None:
        if cluster not in extents["cluster"]:
            known = ", ".join(map(repr, extents["cluster"].unique().sort())) or "none"
            raise JobmeterError(f"Nothing is stored for the cluster {cluster!r}. Stored: {known}.")
        extents = extents.filter(cluster=cluster)
    return {name: quarters(some) for (name,), some in clip(reach(extents), span).group_by("cluster")}


def rebuild(settings: Settings, first: date | None, last: date | None, cluster: str | None) -> None:
    with open_store(settings) as store:
        adopt_policy(store, settings)
        supersede(store, settings.windowing)
        history = StoredHistory(store)
        span = span_of(first, last, settings.timezone)
        work = stored_quarters(history, span, cluster)
        for name, starts in work.items():
            before = Revisions(name, history.claim(name)[0]).take()
            recompute(store, settings, name, starts)
            store.command(
                sql("jobmeter.sinks", "hide_unwritten_jobs"),
                cluster=name,
                revision=before,
                start_at=max(span.start_at, history.policy().frozen_before_at),
                end_at=span.end_at,
                settled_at=now_at() - settings.windowing.grace_ms,
            )
        add_up_days(store)
    say(f"Rebuilt {sum(map(len, work.values())):,} quarter hours.")


def list_imports(settings: Settings) -> None:
    with open_store(settings) as store:
        rows = revocations.imports(store)
    if rows.is_empty():
        say("Nothing has been imported.")
    else:
        state = pl.col("revoked").replace_strict({0: "counted", 1: "taken back"})
        print_rows(rows.with_columns(state=state).drop("revoked"), settings.timezone)


def revoke(settings: Settings, source: str) -> None:
    with open_store(settings) as store:
        clusters = revocations.imports(store).filter(source=source)["cluster"]
        if clusters.is_empty():
            raise JobmeterError(f"No import is called {source!r}. `jobmeter imports` lists them.")
        history = StoredHistory(store)
        for cluster in clusters:
            epoch, _ = history.claim(cluster)
            revocations.revoke(store, cluster, source, Revisions(cluster, epoch).take())
            recompute(store, settings, cluster, quarters(reach(history.extents(cluster, source))))
        add_up_days(store)
    say(f"Took back {source}.")
