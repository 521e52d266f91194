"""The collectors role in a process of its own, with a real broker."""

import json
import socket
from contextlib import closing

import pytest

from jobmeter.producers.collectors.loop import open_spool
from jobmeter.roles import spawn
from jobmeter.roles.collectors import folder_of
from jobmeter.schemas.clock import now_at
from jobmeter.settings import exactly
from tests.producers.collectors.cases_nomad import NomadFake
from tests.producers.collectors.fakes import Job
from tests.schedulers.servers import until


@pytest.mark.faults
def test_a_job_seen_only_while_kafka_was_down_is_reported(settings, pipeline, jobmeter, closed, tmp_path):
    nomad = closed(NomadFake(tmp_path))
    nomad.now_at = now_at()
    nomad.jobs = [Job(1, nomad.now_at - 3_600_000, nomad.now_at - 3_600_000, nomad.now_at)]
    written = settings.model_dump(exclude_unset=True)
    written["sources"] = [{"cluster": "c", "interval_seconds": 0.5, **nomad.settings()}]
    spool = open_spool(settings, folder_of(settings))
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        cut_off = exactly(**written | {"kafka": f"127.0.0.1:{dead.getsockname()[1]}"})
        with closing(spawn("collectors", cut_off)):
            until(lambda: len(spool.waiting()) >= 2)
    nomad.jobs, unsent = [], set(spool.waiting())
    with closing(spawn("collectors", exactly(**written))):
        until(lambda: unsent.isdisjoint(spool.waiting()))
    pipeline.drain()
    [row] = json.loads(jobmeter("report", "--period", "all", "--format", "json").stdout)
    assert (row["vc"], row["jobs_succeeded"], row["gpu_hours"]) == ("vision", 1, pytest.approx(2))
