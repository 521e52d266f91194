"""The Philly, SWF and JSON lines readers."""

import json

import pytest

from jobmeter.producers.importers import reading
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import JOBS, SAMPLES
from tests.events import at, gpu_sample, run
from tests.imports import read

ORIGIN = "; UnixStartTime: 1000000000\n"


def philly(*attempts, status="Pass"):
    runs = [
        {"start_time": start, "end_time": end, "detail": [{"gpus": ["a", "b"]}, {"gpus": ["a"]}]}
        for start, end in attempts
    ]
    about = {"jobid": "j", "vc": "v", "user": "u", "submitted_time": "2017-11-05 00:00:00"}
    return about | {"status": status, "attempts": runs}


def swf(number, submit, wait, ran, status=1, cpu_time=-1):
    return f"{number} {submit} {wait} {ran} 4 {cpu_time} -1 4 60 2048 {status} 7 2 -1 1 -1 -1 -1\n"


def seconds(jobs, *names):
    return [tuple(job[name] and job[name] // 1000 - 10**9 for name in names) for job in jobs]


def test_philly_attempt_without_an_end_is_running_only_if_it_is_the_last():
    job = philly(("2017-11-05 00:01:00", "None"), ("2017-11-05 00:02:00", None))
    lost, running = read(json.dumps([job]), "philly").jobs
    assert (lost["ended_at"], lost["estimated"]) == (lost["started_at"], True)
    assert (running["ended_at"], running["outcome"], running["gpu_milli"]) == (None, None, 3000)


def test_philly_attempt_across_the_autumn_hour_runs_forwards():
    job = philly(("2017-11-05 01:50:00", "2017-11-05 01:10:00"), status="KILLED")
    (attempt,) = read(json.dumps([job]), "philly", timezone="America/Los_Angeles").jobs
    assert (attempt["ended_at"] - attempt["started_at"], attempt["outcome"]) == (20 * 60_000, "cancelled")


def test_philly_bad_jobs_are_refused_by_their_number():
    jobs = [philly(), {"jobid": "x"}, 7, philly(("noon", None))]
    found = read(json.dumps(jobs), "philly")
    assert len(found.jobs) == 1
    assert sorted(found.refused) == [2, 3, 4]
    assert found.refused[2] == "it has no 'submitted_time'"


def test_swf_job_gives_its_holding_and_its_mean_use():
    found = read(ORIGIN + swf(1, 10, 5, 100, cpu_time=50.0), "swf")
    (job,), (sample,) = found.jobs, found.samples
    assert seconds([job], "submitted_at", "started_at", "ended_at") == [(10, 15, 115)]
    assert (job["vc"], job["user"], job["cpu_milli"], job["memory_mib"]) == ("2", "7", 4000, 8)
    assert (sample["sample_key"], sample["cpu_used_milli"]) == (job["allocation_id"], 2000)


@pytest.mark.parametrize("block", [10, 1 << 20])
def test_swf_partial_runs_count_instead_of_their_summary(monkeypatch, block):
    monkeypatch.setattr(reading, "BLOCK_CHARACTERS", block)
    lines = [swf(1, 10, 5, 30), swf(1, 10, 5, 10, 2), swf(1, -1, 100, 20, 3), swf(2, 20, 0, 1)]
    found = read(ORIGIN + "".join(lines), "swf")
    assert seconds(found.jobs, "started_at", "ended_at", "finished_at") == [
        (15, 25, None),
        (125, 145, 145),
        (20, 21, 21),
    ]
    assert (len({job["job_id"] for job in found.jobs}), found.skipped) == (2, 1)


def test_swf_bad_lines_are_refused():
    found = read(
        ORIGIN + "1 2 3\n" + swf(2, "x", 0, 1) + swf(3, -1, 0, 1) + swf(4, 0, 0, -5) + swf(5, 0, 0, 1), "swf"
    )
    assert (sorted(found.refused), len(found.jobs)) == ([2, 3, 4, 5], 1)


def test_swf_without_a_unix_start_uses_the_written_one():
    found = read(
        "; StartTime: Sun Jul 28 09:04:05 CEST 2002\n" + swf(1, 0, 0, 1), "swf", timezone="Europe/Oslo"
    )
    assert found.jobs[0]["submitted_at"] == at("2002-07-28T09:04:05+02:00")


def test_our_events_come_back_as_they_were_with_times_in_either_form():
    job = JOBS.records([run("a", at("2026-03-14"), at("2026-03-15"), labels=["k=v"], estimated=True)]).row(
        0, named=True
    )
    sample = SAMPLES.records([gpu_sample("a", at("2026-03-14"), at("2026-03-15"), 0)]).row(0, named=True)
    lines = [
        job | {"topic": "jobs", "cluster": "c", "source": "s", "ended_at": "2026-03-15T01:00:00.000+01:00"},
        {name: value for name, value in sample.items() if value not in (None, "")}
        | {"topic": "jobmeter.samples"},
    ]
    found = read("\n\n".join(map(json.dumps, lines)), "jsonl")
    assert (found.jobs, found.samples, found.refused, found.notes) == ([job], [sample], {}, "")


def test_a_list_or_an_object_for_a_value_costs_only_its_line():
    good = run("a", at("2026-03-14"), at("2026-03-15")) | {"topic": "jobs"}
    changes = [{"user": []}, {"labels": [["a"]]}, {"labels": {}}, {"labels": ["a"]}, {"other": {"user": [1]}}]
    found = read("\n".join(json.dumps(good | change) for change in changes), "jsonl")
    assert (sorted(found.refused), len(found.jobs)) == ([1, 2, 3], 2)


def test_bad_events_are_refused_by_line_and_a_misspelt_field_is_named():
    good = run("a", at("2026-03-14"), at("2026-03-15")) | {"topic": "jobs"}
    changes = [{"gpu_milli": 1.5}, {"vc": {"a": 1}}, {"event": "over"}, {"topic": "usage.vc"}, {"gpus": 2}]
    found = read("{oops\n" + "\n".join(json.dumps(good | change) for change in changes), "jsonl")
    assert (sorted(found.refused), len(found.jobs)) == ([1, 2, 3, 4, 5], 1)
    assert found.refused[2] == "gpu_milli '1.5' is not a whole number"
    assert "gpus" in found.notes


@pytest.mark.parametrize("format", ["philly", "swf", "jsonl", "csv"])
@pytest.mark.parametrize(
    "content", [b"a,b\n1,2\n", b'[{"a": 1}]', bytes(range(256))], ids=["text", "json", "binary"]
)
def test_a_file_of_another_format_gets_one_message(format, content):
    with pytest.raises(JobmeterError, match=r"^input: .*--format"):
        read(content, format)
