import pytest

from jobmeter.producers.collectors.quotas import send_quotas
from jobmeter.producers.collectors.settings import Quota
from tests.events import at

NOW = at("2026-06-01")


@pytest.fixture
def send(tmp_path):
    def send(*quotas, now_at=NOW):
        polls = []
        stated = [Quota(cluster="c", vc="vision", since=since, **amounts) for since, amounts in quotas]
        send_quotas(stated, "Europe/Paris", tmp_path, polls.extend, now_at)
        columns = "since", "gpu_milli", "cpu_milli", "memory_mib"
        return [row for poll in polls for row in poll.records.select(columns).rows()]

    return send


def test_a_quota_begins_at_local_midnight(send):
    assert send(("2026-01-01", {"gpus": 0.5, "memory_gib": 2})) == [(at("2025-12-31T23:00"), 500, None, 2048)]


def test_a_future_quota_is_sent_when_it_is_due(send):
    quota = "2026-07-01", {"cpus": 8}
    assert send(quota) == []
    assert send(quota, now_at=at("2026-06-30T21:00")) == [(at("2026-06-30T22:00"), None, 8000, None)]


def test_a_deleted_quota_gives_way_to_the_one_before(send):
    first, second = ("2026-01-01", {"gpus": 8}), ("2026-02-01", {"gpus": 80})
    assert [row[1] for row in send(second, first)] == [8000, 80000]
    assert [row[1] for row in send(first)] == [8000, 8000]
    assert [row[1] for row in send()] == [None, None]
