"""`jobmeter demo`: a simulated cluster through the whole pipeline, in a folder of its own."""

import tempfile
from pathlib import Path

from jobmeter.console import say
from jobmeter.pipeline import open_pipeline
from jobmeter.producers.simulator import Simulator
from jobmeter.reports import render, usage
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.units import DAY_MS, MINUTE_MS, Span, floor_to
from jobmeter.settings import Embedded, Settings, exactly


def demo(settings: Settings, serve: bool) -> None:
    end_at = floor_to(now_at(), MINUTE_MS)
    simulator = Simulator(Span(floor_to(end_at, DAY_MS) - DAY_MS, end_at), poll_ms=MINUTE_MS)
    with tempfile.TemporaryDirectory(prefix="jobmeter-demo-") as folder:
        # Only the download cache is shared: no setting can point the demo at real data or services.
        own = exactly(
            data_dir=Path(folder),
            cache_dir=settings.cache_dir,
            embedded=Embedded(maven_mirror=settings.embedded.maven_mirror),
        )
        say("Starting Kafka, ClickHouse, the stream worker and the sink.")
        with open_pipeline(own) as pipeline:
            say(f"Simulating {simulator.gpus} GPUs since the start of yesterday.")
            pipeline.kafka.publisher().send(simulator.polls())
            pipeline.drain()
            for period, by in ("day", ("vc",)), ("all", ("vc", "user")):
                request = usage.Request(period=period, by=by)
                rows = usage.query(pipeline.store, request)
                if "user" in by:
                    rows = rows.top_k(8, by="gpu_hours").sort("gpu_hours", descending=True)
                render.table(
                    rows, request, "Simulated data: " + ("top users" if "user" in by else "usage by VC")
                )
