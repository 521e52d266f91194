"""The whole pipeline on backlogs of awkward shapes, and the commands that read or fill its topics.

`shapes.py [TEXT]...` takes only the backlogs whose names hold a TEXT.
"""

import json
import subprocess
import sys
import time
from dataclasses import replace

import polars as pl
from bench import SEED, paused, peak_mib, services, simulator, wait_until
from environment import environment

from jobmeter.pipeline import ACCOUNTING, open_pipeline
from jobmeter.schemas.frames import JOBS, SAMPLES
from jobmeter.schemas.units import DAY_MS, MINUTE_MS, SECOND_MS


def usual(hours=4, **options):
    return list(simulator(hours, **{"seed": SEED + 1} | options).polls())


def changed(kind, polls, *columns):
    return [
        replace(poll, records=poll.records.with_columns(columns)) if poll.kind == kind else poll
        for poll in polls
    ]


def in_turns(*clusters):
    return [poll for together in zip(*clusters, strict=True) for poll in together]


CROWDED = pl.when(pl.col("user").hash() % 5 > 0).then(pl.lit("big")).otherwise("vc").alias("vc")
STAGGERED = pl.col("start_at", "end_at") - (pl.col("sample_key").hash() % 9973).cast(pl.Int64)
SHAPES = {
    "32 GPUs for an hour": lambda: usual(1, gpus=32, teams=3, users=10),
    "20,000 GPUs for 2 hours": lambda: usual(2, gpus=20_000, users=3000),
    "2,000 GPUs for 4 hours": usual,
    "32 GPUs for 7 days": lambda: usual(7 * 24, gpus=32, teams=3, users=10, poll_ms=5 * MINUTE_MS),
    "One VC with 80% of the users": lambda: changed(JOBS, usual(), CROWDED),
    "Samples on clocks of their own": lambda: changed(SAMPLES, usual(), STAGGERED),
    "Every sample sent twice": lambda: in_turns(*[usual(2)] * 2),
    "Jobs that began 90 days ago": lambda: changed(
        JOBS, usual(), pl.col("submitted_at", "started_at") - 90 * DAY_MS
    ),
    "Jobs of 20 seconds": lambda: usual(1, median_run_ms=20 * SECOND_MS),
    "20 clusters of 100 GPUs": lambda: in_turns(
        *(usual(cluster=f"c{n}", seed=n, gpus=100, teams=4, users=15) for n in range(20))
    ),
}
COMMANDS = [
    "--help",
    "demo",
    "tail samples --no-follow --format json",
    "tail samples --no-follow",
    "tail usage.user --no-follow --format json",
    "replay",
]


def catch_up(bench, name):
    polls, settings = SHAPES[name](), bench.installation()
    with open_pipeline(settings, ACCOUNTING) as pipeline:
        wait_until(lambda: all(map(pipeline.kafka.is_running, ACCOUNTING)))
        with paused(*pipeline.children):
            pipeline.kafka.publisher().send(polls)
            began_s = time.time()
        pipeline.drain()
        seconds, count = time.time() - began_s, sum(poll.records.height for poll in polls)
        peaks = " | ".join(f"{peak_mib(child):,.0f}" for child in pipeline.children)
        print(f"| {name} | {count:,} | {seconds:.1f} | {count / seconds:,.0f} | {peaks} |", flush=True)
    return settings


def seconds_of(command, settings):
    values = settings.model_dump(mode="json", exclude_unset=True)
    names = {
        f"JOBMETER_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
        for name, value in values.items()
    }
    began_s = time.time()
    line = [sys.executable, "-m", "jobmeter", *command.split()]
    subprocess.run(
        line,
        env=environment(settings.data_dir) | names,
        check=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    return f"{time.time() - began_s:.1f}"


if __name__ == "__main__":
    with services() as running:
        print("| Backlog | Records | Seconds | A second |", *(f"{role} MiB |" for role in ACCOUNTING))
        chosen = [shape for shape in SHAPES if any(text in shape for text in sys.argv[1:] or [""])]
        installations = [catch_up(running, shape) for shape in chosen]
        print("\n| Seconds |", " | ".join(chosen[:2]), "|")
        for command in COMMANDS:
            print(f"| {command} |", " | ".join(seconds_of(command, each) for each in installations[:2]), "|")
