import json

import pytest

from jobmeter.schemas.errors import JobmeterError
from tests.imports import read
from tests.producers.collectors.batch import held_s
from tests.producers.collectors.cases_batch import yarn_app, yarn_json
from tests.producers.collectors.fakes import Job
from tests.producers.collectors.polling import minute

APP = yarn_app(Job(1, minute(0), minute(1), minute(6)), minute(9))


def test_the_tez_application_holds_its_counters_and_names_the_person(shared_data):
    (job,) = read(shared_data / "yarn/apps_finished_tez.json", "yarn").jobs
    assert (held_s([job], "memory_mib"), held_s([job], "cpu_milli")) == (
        {"alternate": 30913415},
        {"alternate": 5991},
    )
    assert (job["user"], job["outcome"], job["labels"]) == (
        "hive",
        "succeeded",
        ["type=TEZ", "userid=user01"],
    )


def test_running_spark_applications_hold_their_counters_up_to_when_they_were_saved(shared_data):
    jobs = read(shared_data / "yarn/apps_running_spark.json", "yarn").jobs
    assert held_s(jobs, "memory_mib") == {"default": 1060342141 + 587928280103}
    assert [(job["observed_at"], job["finished_at"]) for job in jobs] == [(1479350326537, None)] * 2


def test_answers_joined_end_to_end_count_an_application_once():
    running = yarn_app(Job(1, minute(0), minute(1)), minute(3))
    answers = [{"apps": {"app": [running]}}, {"apps": None}, {"app": APP}]
    assert held_s(read(b"\xef\xbb\xbf" + b"\r\n".join(map(yarn_json, answers)), "yarn").jobs) == {
        "vision": 600
    }


def test_a_file_that_a_json_tool_has_rewritten_is_noted():
    saved = yarn_json({"app": APP})
    assert read(saved, "yarn").notes == ""
    assert "GPU hours" in read(json.dumps(json.loads(saved)), "yarn").notes


def test_numbers_written_as_text_are_read():
    texts = {name: str(value) if isinstance(value, int) else value for name, value in APP.items()}
    assert held_s(read(yarn_json({"app": texts}), "yarn").jobs) == {"vision": 600}


def test_bad_and_hidden_applications_are_refused_by_their_number():
    wrong = [{"startedTime": 0}, {"startedTime": "soon"}, {"memorySeconds": 10**30}, {"queue": 7}]
    found = read(yarn_json({"apps": {"app": [APP, 7, *(APP | fields for fields in wrong)]}}), "yarn")
    assert (len(found.jobs), sorted(found.refused)) == (1, [2, 3, 4, 5, 6])
    assert "yarn.admin.acl" in found.refused[3]


@pytest.mark.parametrize(
    "content", ["<apps/>", '{"apps": {"app": [', '{"scheduler": {}}', "[1]", '{"apps": 7}']
)
def test_another_kind_of_file_is_refused_with_the_way_to_save_one(content):
    with pytest.raises(JobmeterError, match="Accept: application/json"):
        read(content, "yarn")
