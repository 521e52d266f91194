"""A collector that is added after a table of the same jobs was imported."""

from jobmeter.schemas.clock import now_at
from jobmeter.schemas.units import HOUR_MS, MINUTE_MS
from jobmeter.streams.ports import Windowing
from jobmeter.superseding import supersede
from tests.events import at, jobs, run
from tests.imports import totals, write
from tests.streams.rig import Rig

SUBMITTED, STARTED = at("2025-03-01 09:59:20"), at("2025-03-01 10:05:20")


def import_table(jobmeter, header, *rows):
    text = "\n".join([header, *(",".join(map(str, row)) for row in rows)])
    return jobmeter("import", write("jobs.csv", text), "--format", "csv", "--cluster", "c")


def collected(job_id, hours=1, **fields):
    about = {"submitted_at": SUBMITTED, "allocation_id": f"{job_id}@{STARTED // 1000}"}
    return run(job_id, STARTED, STARTED + hours * HOUR_MS, **about | fields)


def listed(store):
    return sorted(store.query("SELECT job_id FROM jobs")["job_id"])


def test_unnumbered_tasks_give_way_one_for_one(jobmeter, store):
    year_before = 7, 1, *(moment - 8760 * HOUR_MS for moment in (SUBMITTED, STARTED)), "1h"
    table = ["id,gpus,submitted,started,duration", year_before]
    table += [(7, 1, SUBMITTED, STARTED, hours) for hours in ("1h", "2h", "1h")]
    import_table(jobmeter, *table)
    rig = Rig(store)
    rig.send(jobs(collected("7_0", sample_key="8"), collected("7_2", sample_key="7"), source="slurm"))
    rig.drain()
    for _ in range(2):
        supersede(store, Windowing())
        assert (totals(jobmeter), len(listed(store))) == ((4, 5), 4)
    import_table(jobmeter, *table)
    rig.drain()
    assert (totals(jobmeter), jobmeter("verify").returncode) == ((4, 5), 0)


def test_a_pod_counts_once_whether_its_table_comes_first_or_last(jobmeter, store):
    table = "id,gpus,started,duration", ("train", 1, STARTED, "1h"), ("other", 1, STARTED + MINUTE_MS, "1h")
    import_table(jobmeter, *table)
    rig = Rig(store)
    rig.send(jobs(collected("vision/train@0a1b2c3d", 2), source="kubernetes"))
    rig.drain()
    supersede(store, Windowing(), since_at=now_at() + HOUR_MS)
    assert totals(jobmeter) == (3, 4)
    jobmeter("rebuild")
    assert totals(jobmeter) == (2, 3)
    assert "0 new, 2 already known" in import_table(jobmeter, *table).stdout
    assert (totals(jobmeter), len(listed(store))) == ((2, 3), 2)
