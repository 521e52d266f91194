"""Jobs on a real Nomad, read with no more rights than the docs ask for."""

from contextlib import closing
from datetime import datetime

import pytest

from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import JOBS
from tests.schedulers.nomad_cluster import MHZ_PER_CORE, NomadCluster, has_ended, task
from tests.schedulers.servers import until

pytestmark = pytest.mark.schedulers


@pytest.fixture(scope="module")
def nomad(tmp_path_factory):
    with closing(NomadCluster(tmp_path_factory.mktemp("nomad"))) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def collector(collect, nomad):
    return collect(type="nomad", url=nomad.url, token_file=nomad.token_file, interval_seconds=1)


def await_ends(nomad, namespace, count):
    until(lambda: sum(map(has_ended, nomad.allocations(namespace))) == count)
    until(lambda: all(job["Status"] == "dead" for job in nomad.call("GET", f"jobs?namespace={namespace}")))


def await_start(nomad, namespace):
    until(lambda: any(one["ClientStatus"] == "running" for one in nomad.allocations(namespace)))


def own_hours(nomad, namespace):
    """Core- and GiB-hours by Nomad's own records, for allocations of one task."""
    cores = memory = 0
    for allocation in nomad.allocations(namespace):
        [state], [reserved] = (
            allocation["TaskStates"].values(),
            allocation["AllocatedResources"]["Tasks"].values(),
        )
        hours = (
            datetime.fromisoformat(state["FinishedAt"]).timestamp() - allocation["CreateTime"] / 1e9
        ) / 3600
        cores += hours * reserved["Cpu"]["CpuShares"] / MHZ_PER_CORE
        memory += hours * reserved["Memory"]["MemoryMB"] / 1024
    return pytest.approx((cores, memory), abs=2e-6)


def row_of(collector, vc):
    [row] = [row for row in collector.report("--by", "vc,user") if row["vc"] == vc]
    return row


def test_totals_agree_through_short_jobs_and_restarts_of_both_sides(nomad, collector, tmp_path):
    def waiting_for(name):
        return task("main", f"until test -e {tmp_path / name}; do sleep 0.2; done")

    collector.poll()
    nomad.submit("vision", "short", task("main", "sleep 0.3"))
    nomad.submit("vision", "broken", task("main", "sleep 0.3; exit 3", mhz=2500, memory_mib=512))
    await_ends(nomad, "vision", 2)
    collector.poll()

    nomad.submit("vision", "unwatched", waiting_for("first"))
    await_start(nomad, "vision")
    collector.poll()
    collector.restart()
    (tmp_path / "first").touch()
    await_ends(nomad, "vision", 3)

    nomad.submit("vision", "survivor", waiting_for("second"))
    await_start(nomad, "vision")
    collector.poll()
    nomad.stop()
    with pytest.raises(JobmeterError, match="Cannot reach"):
        collector.poll()
    nomad.start()
    collector.poll_once_ready()
    (tmp_path / "second").touch()
    await_ends(nomad, "vision", 4)
    collector.poll()

    row = row_of(collector, "vision")
    assert (row["cpu_hours"], row["memory_gib_hours"]) == own_hours(nomad, "vision")
    assert (row["user"], row["jobs_submitted"], row["jobs_succeeded"], row["jobs_failed"]) == ("ada", 4, 3, 1)
    assert not any(tenure["estimated"] for tenure in collector.tenures)
    assert collector.size("total")[2] == 4
    assert [f"mhz_per_core={MHZ_PER_CORE}"] in collector.records(JOBS)["labels"].to_list()


def test_a_busy_task_is_sampled_and_a_stop_is_a_cancellation(nomad, collector):
    nomad.submit("speech", "busy", task("main", "while :; do :; done"))
    await_start(nomad, "speech")

    def has_used_cpu():
        collector.poll()
        return sum(bool(sample["cpu_used_milli"]) for sample in collector.samples) >= 2

    until(has_used_cpu)
    nomad.call("DELETE", "job/busy?namespace=speech")
    await_ends(nomad, "speech", 1)
    collector.restart()
    collector.poll()

    row = row_of(collector, "speech")
    assert (row["cpu_hours"], row["memory_gib_hours"]) == own_hours(nomad, "speech")
    assert (row["jobs_submitted"], row["jobs_cancelled"]) == (1, 1)
    assert 0 < row["cpu_hours_used"] <= 4 * row["cpu_hours"]  # about a core, of half a core reserved
    assert {(one["cpu_reserved_milli"], one["memory_reserved_mib"]) for one in collector.samples} == {
        (500, 256)
    }


def test_a_purged_job_ends_at_its_last_sighting(nomad, collector):
    nomad.submit("labs", "purged", task("main", "sleep 60"))
    await_start(nomad, "labs")
    collector.poll()
    seen_at = collector.polls[-1].complete_through
    nomad.call("DELETE", "job/purged?namespace=labs&purge=true")
    collector.poll()
    assert [(one["end_at"], one["estimated"]) for one in collector.tenures if one["vc"] == "labs"] == [
        (seen_at, True)
    ]


def test_a_missing_token_is_named(nomad, collect):
    with pytest.raises(JobmeterError, match=r"403 Forbidden\. Set token_env"):
        collect(type="nomad", url=nomad.url).poll()
