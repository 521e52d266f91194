import os
import threading
from contextlib import contextmanager

import polars as pl
import pytest

from jobmeter.producers.collectors import loop
from jobmeter.producers.collectors.settings import SourceSettings
from jobmeter.producers.collectors.spool import Spool
from jobmeter.schemas import codec
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import CAPACITY, JOBS
from tests.events import jobs, run
from tests.producers.collectors.cases_nomad import NomadFake
from tests.producers.collectors.fakes import Job
from tests.producers.collectors.polling import T0
from tests.schedulers.servers import until


class Broker:
    def __init__(self):
        self.up, self.messages = True, []

    @contextmanager
    def connect(self):
        self.publish([])
        yield self.publish

    def publish(self, messages):
        if not self.up:
            raise JobmeterError("Kafka is down.")
        self.messages += messages

    def frames(self, kind):
        return codec.decode(kind, [message.value for message in self.messages if message.kind == kind])[0]


@pytest.fixture
def broker():
    return Broker()


@pytest.fixture
def running(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "RECONNECT_S", 0.05)

    @contextmanager
    def running(quotas=(), **fakes):
        tables = [
            {"cluster": name, "interval_seconds": 0.1, **fake.settings()} for name, fake in fakes.items()
        ]
        settings, stopping = SourceSettings(sources=tables, quotas=quotas), threading.Event()
        thread = threading.Thread(
            target=loop.collect, args=(settings, "UTC", tmp_path, broker.connect, stopping)
        )
        thread.start()
        try:
            yield loop.open_spool(settings, tmp_path)
        finally:
            stopping.set()
            thread.join()

    return running


def test_a_failing_source_stops_no_other_and_recovers(running, broker, closed, tmp_path, caplog):
    good, bad = closed(NomadFake(tmp_path)), closed(NomadFake(tmp_path))
    bad.fault = "down"
    with running(good=good, bad=bad):
        until(lambda: broker.frames(JOBS).height >= 3 and len(bad.server.requests) >= 2)
        assert set(broker.frames(JOBS)["cluster"]) == {"good"}
        bad.fault = None
        until(lambda: "bad/nomad: working again" in caplog.text)
    assert set(broker.frames(JOBS)["cluster"]) == {"good", "bad"}
    assert caplog.text.count("503 Service Unavailable") == 1


def test_what_was_seen_while_kafka_was_down_arrives_in_order_after_a_restart(
    running, broker, closed, tmp_path
):
    fake, broker.up = closed(NomadFake(tmp_path)), False
    fake.jobs = [Job(1, now_at() - 9000, now_at() - 9000, now_at() - 5000)]
    with running([{"cluster": "c", "vc": "vision", "since": "2026-01-01", "gpus": 4}], c=fake) as spool:
        until(lambda: len(spool.waiting()) >= 3)
    fake.jobs, broker.up = [], True
    with running(c=fake):
        until(lambda: broker.messages)
    frames = broker.frames(JOBS)
    assert frames["records"].explode(empty_as_null=False).struct.field("outcome").to_list() == ["succeeded"]
    assert frames["complete_through"].is_sorted()
    assert broker.frames(CAPACITY).filter(pl.col("source") == "settings").height == 2
    assert spool.waiting() == []


def test_sending_resumes_by_itself_when_kafka_is_back(running, broker, closed, tmp_path, caplog):
    with running(c=closed(NomadFake(tmp_path))):
        until(lambda: broker.messages)
        broker.up = False
        until(lambda: "Kafka is down" in caplog.text)
        sent, broker.up = len(broker.messages), True
        until(lambda: "on disk: working again" in caplog.text)
        assert len(broker.messages) > sent


def test_failures_back_off_and_a_success_starts_afresh():
    waits, results = (
        [],
        [OSError(), JobmeterError(), RuntimeError("bug"), JobmeterError(), 30, JobmeterError()],
    )

    class Stopping:
        wait = waits.append

        def is_set(self):
            return not results

    def step():
        if isinstance(result := results.pop(0), Exception):
            raise result
        return result

    loop.repeat("source", step, 2, 10, Stopping())
    assert all(0.74 * most <= wait <= most for wait, most in zip(waits, [2, 4, 8, 10, 30, 2], strict=True))


def test_a_full_spool_refuses_new_polls_and_keeps_the_old(tmp_path, broker):
    spool = Spool(tmp_path / "spool", 1)
    spool.put([jobs(*(run(os.urandom(400).hex(), T0, T0) for _ in range(3000)))])
    with pytest.raises(JobmeterError, match="spool_mib"):
        spool.put([jobs()])
    spool.send(broker.publish)
    assert broker.frames(JOBS)["records"].list.len().sum() == 3000
    spool.put([jobs()])


def test_a_damaged_file_holds_up_no_other(tmp_path, broker):
    spool = Spool(tmp_path / "spool", 1)
    for name in "ab":
        spool.put([jobs(cluster=name)])
    spool.waiting()[0].write_bytes(b"")
    spool.send(broker.publish)
    assert [message.key for message in broker.messages] == ["b"]
