"""`jobmeter demo`: a simulated cluster through the whole pipeline, in a folder of its own."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from threading import Event

from jobmeter.console import say
from jobmeter.pipeline import Pipeline, open_pipeline
from jobmeter.producers.simulator import SOURCE, Simulator
from jobmeter.reports import summary, terminal, usage
from jobmeter.roles import page, stop_signal
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import JOBS, SAMPLES, Poll
from jobmeter.schemas.units import DAY_MS, MINUTE_MS, SECOND_MS, Span, floor_to
from jobmeter.settings import Embedded, Settings, exactly
from jobmeter.sinks.store import Store

LIVE_POLL_MS = 5 * SECOND_MS
LIVE_FOR_MS = DAY_MS


def demo(settings: Settings, serve: bool) -> None:
    end_at = floor_to(now_at(), MINUTE_MS)
    simulator = Simulator(Span(floor_to(end_at, DAY_MS) - DAY_MS, end_at + LIVE_FOR_MS * serve))
    with ExitStack() as stack:
        listener = stack.enter_context(page.listen(settings.page)) if serve else None  # a busy port fails now
        # No setting can point the demo at real data or services.
        own = exactly(
            data_dir=Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jobmeter-demo-"))),
            cache_dir=settings.cache_dir,
            embedded=Embedded(maven_mirror=settings.embedded.maven_mirror),
            page=settings.page.model_copy(update={"token": None}),  # the link is printed, so it gets its own
        )
        say("Starting Kafka, ClickHouse, the stream worker and the sink.")
        pipeline = stack.enter_context(open_pipeline(own))
        say("Simulating a GPU cluster since the start of yesterday.")
        past = takewhile(lambda poll: (poll.complete_through or 0) <= end_at, simulator.polls())
        pipeline.kafka.publisher().send(past)
        pipeline.drain()
        _report(pipeline.store)
        if listener:
            stopping = stop_signal()
            link = stack.enter_context(page.open_page(own, pipeline.store, listener))
            say(f"\nThe simulation goes on, live, for a day. Stop with Ctrl-C.\nPage: {link}")
            _go_on(
                pipeline, replace(simulator, poll_ms=LIVE_POLL_MS, sample_ms=LIVE_POLL_MS), end_at, stopping
            )


def _report(store: Store) -> None:
    document = summary.build(store, usage.Request(period="all", top=8))
    sections = [document.section(name) for name in ("vcs", "users", "idle")]
    terminal.show(replace(document, title=f"Simulated data: {document.title}", sections=sections, notes=[]))


def _go_on(pipeline: Pipeline, simulator: Simulator, from_at: int, stopping: Event) -> None:
    """Publish each poll when its time comes."""
    publisher, step_ms = pipeline.kafka.publisher(), simulator.poll_ms
    for at in range(from_at + step_ms, simulator.span.end_at, step_ms):
        if stopping.wait(max(0, at - now_at()) / SECOND_MS):
            return
        if stopped := [child.name for child in pipeline.children if child.exit_code() is not None]:
            raise JobmeterError(f"{stopped[0]} has stopped. Run the demo again.")
        block = Span(at - step_ms, at)
        publisher.send(
            Poll(kind, simulator.cluster, SOURCE, records.drop("poll_at"), at, step_ms)
            for kind, records in ((JOBS, simulator.sightings(block)), (SAMPLES, simulator.samples(block)))
        )
