import random

import polars as pl

from jobmeter.producers.importers.identity import tell_apart
from jobmeter.schemas.frames import JOBS


def task(start=None, end=None):
    times = {"started_at": start, "ended_at": end, "finished_at": end, "observed_at": end or start or 0}
    return {"job_id": "7@1", "allocation_id": f"7@{start}" if start else "", "event": "running", **times}


def jobs_after(*files):
    """Each job's latest start and end, after importing the files in turn."""
    stored = JOBS.empty()
    for rows in files:
        stored = pl.concat([stored, tell_apart(JOBS.records(rows), stored)[0]])
    assert (
        stored.filter(pl.col("allocation_id") != "").group_by("job_id").n_unique()["allocation_id"].max() == 1
    )
    latest = stored.sort("observed_at").unique("job_id", keep="last")
    return sorted(latest.select("started_at", "ended_at").fill_null(0).rows())


def test_a_repeated_row_and_a_jobs_earlier_states_are_one_job():
    assert jobs_after([task(), task(1), task(1, 5), task(1, 5)]) == [(1, 5)]
    assert jobs_after([task()], [task(1)], [task(1, 5)], [task(1, 6)]) == [(1, 6)]


def test_identical_tasks_of_an_array_stay_separate():
    assert jobs_after([task(1, 5), task(1, 5), task(1, 6)]) == [(1, 5), (1, 5), (1, 6)]


def test_tasks_in_files_that_do_not_overlap_stay_separate():
    assert jobs_after([task(1, 5)], [task(2, 9)], [task(2, 12)]) == [(1, 5), (2, 9), (2, 12)]


def test_snapshots_of_an_array_count_each_task_once_in_any_order():
    for seed in range(12):
        chance = random.Random(seed)
        tasks = sorted((start := chance.randint(1, 4), start + chance.randint(1, 4)) for _ in range(8))
        snapshots = [
            [task(start if start <= now else None, end if end <= now else None) for start, end in tasks]
            for now in (chance.randint(1, 8), chance.randint(1, 8), 9)
        ]
        files = [*snapshots, chance.sample(snapshots[-1], 3), chance.sample(snapshots[-1], 1)]
        chance.shuffle(files)
        assert jobs_after(*files) == tasks, seed
