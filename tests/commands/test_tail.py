import base64
import json
import signal
import subprocess
import sys

import polars as pl
import pytest

from jobmeter.schemas import codec
from jobmeter.schemas.frames import CAPACITY, JOBS, REJECTED, USAGE_USER, Poll
from jobmeter.schemas.topics import Message
from tests.events import at, gpu_sample, jobs, run, samples
from tests.windows import window

TEN = at("2026-03-01T10:00")
ELEVEN = at("2026-03-01T11:00")


@pytest.fixture
def tail(jobmeter, settings, kafka, monkeypatch):
    monkeypatch.setenv("JOBMETER_KAFKA", settings.kafka)
    monkeypatch.setenv("JOBMETER_KAFKA_OPTIONS", json.dumps(settings.kafka_options))
    monkeypatch.setenv("JOBMETER_TOPIC_PREFIX", settings.topic_prefix)
    return lambda *arguments: jobmeter("tail", *arguments, "--no-follow")


def objects(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_json_has_an_object_for_each_record_that_passes_the_filters(tail, kafka):
    ours = run("a", TEN, ELEVEN, 2, labels=["team=x"]), run("b", TEN, ELEVEN, user="bob")
    kafka.publisher().send(
        [jobs(*ours), jobs(complete_through=TEN), jobs(run("c", TEN, ELEVEN), cluster="d")]
    )

    def ids(*filters):
        return [row["job_id"] for row in objects(tail("jobs", "--format", "json", *filters))]

    first = objects(tail(kafka.topics.of(JOBS), "--format", "json"))[0]
    expected = {"topic": kafka.topics.of(JOBS), "cluster": "c", "source": "test", **ours[0]}
    assert first | expected == first
    assert ids("--user", "ada", "--user", "bob") == ["a", "b", "c"]
    assert ids("--user", "ada", "--cluster", "d") == ["c"]
    assert ids("--where", "labels=team=x", "--where", "gpu_milli=2000") == ["a"]


def test_window_that_is_empty_or_has_lost_the_wanted_row_shows_as_retracted(tail, kafka):
    revisions = [{"vision": 2, "speech": 1}, {"speech": 1}, {}]
    kafka.publisher().publish(window(USAGE_USER, TEN, *pair) for pair in enumerate(revisions))

    def seen(*filters):
        rows = objects(tail("usage.user", "--format", "json", *filters))
        return [(row["revision"], row["vc"], row["retracted"]) for row in rows]

    assert seen() == [(0, "vision", False), (0, "speech", False), (1, "speech", False), (2, None, True)]
    assert seen("--vc", "vision") == [(0, "vision", False), (1, None, True), (2, None, True)]
    lines = [line.split() for line in tail("usage.user", "--timezone", "Asia/Tokyo").stdout.splitlines()]
    assert lines[1][:7] == ["2026-03-01", "19:00:00", "1", "closed", "c", "vision", "2.00"]
    assert lines[-1][3] == "retracted"


def test_tables_keep_names_as_text_and_skip_what_cannot_be_read(tail, kafka):
    quota = {"kind": "quota", "vc": "vision", "since": TEN, "observed_at": TEN, "gpu_milli": 8000}
    kafka.publisher().publish([Message(JOBS, "c", b"junk")])
    kafka.publisher().send(
        [
            jobs(run("a\x1b[2J\nb", TEN, ELEVEN, observed_at=2**62)),
            samples(gpu_sample("a", TEN, ELEVEN, 750)),
            Poll(CAPACITY, "c", "test", CAPACITY.records([quota])),
        ]
    )
    done = tail("jobs")
    assert len(done.stdout.splitlines()) == 2
    assert "\x1b" not in done.stdout
    assert "Skipped offset 0 of partition 0: not in Avro" in done.stderr
    assert tail("samples").stdout.split()[-3:] == ["0.75", "-", "-"]
    assert tail("capacity").stdout.split()[-5:] == ["quota", "vision", "8.00", "-", "-"]


def test_rejection_shows_its_origin_and_bytes(tail, kafka):
    row = {"topic": "t", "partition": 0, "offset": 4, "received_at": TEN, "reason": "bad", "value": b"\xff"}
    [value] = codec.encode(REJECTED, pl.DataFrame([row]))
    kafka.publisher().publish([Message(REJECTED, "t", value)])
    [shown] = objects(tail("rejected", "--format", "json"))
    assert (shown["from_topic"], base64.b64decode(shown["value"])) == ("t", b"\xff")
    assert tail("rejected").stdout.split()[-4:] == ["t", "0", "4", "bad"]


def test_following_shows_only_new_records_and_ends_quietly(tail, kafka):
    kafka.publisher().send([jobs(run("old", TEN, ELEVEN))])
    line = [sys.executable, "-m", "jobmeter", "tail", "jobs", "--format", "json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline().startswith("Following")
            kafka.publisher().send([jobs(run("new", TEN, ELEVEN))])
            assert json.loads(process.stdout.readline())["job_id"] == "new"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20) == ("", "")
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["job"], "Choose from jobs, samples"),
        (["usage.vc", "--user", "ada"], "usage.vc has no field 'user'"),
        (["jobs", "--where", "vision"], "FIELD=VALUE"),
    ],
)
def test_mistakes_are_named(jobmeter, arguments, message):
    done = jobmeter("tail", *arguments)
    assert done.returncode == 1
    assert message in done.stderr
