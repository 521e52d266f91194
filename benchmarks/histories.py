"""Seeded job histories, and the same history as each importer's kind of file."""

import gzip
import json
import re

import numpy as np
import polars as pl

BEGINS_S, DAY_S = 1_704_067_200, 86400  # 2024
col = pl.col


def history(count, shape="usual", seed=7):
    """A month of jobs, with times in Unix seconds. `shape` is usual, skewed, long, short or arrays."""
    random = np.random.default_rng(seed)
    number = np.arange(1, count + 1)
    user = (300 * random.random(count) ** 2).astype(int)
    submit = BEGINS_S + number * (DAY_S if shape == "short" else 30 * DAY_S) // count
    if shape == "arrays":  # a thousand tasks share an id and a submission
        first = (number - 1) // 1000 * 1000
        number, user, submit = number[first], user[first], submit[first]
    start = submit + random.exponential(300, count).astype(int)
    seconds = {
        "long": random.integers(DAY_S, 60 * DAY_S, count),
        "short": random.integers(0, 5, count),
    }.get(shape, random.lognormal(6.5, 1.8, count).clip(1, 7 * DAY_S).astype(int))
    gpus = random.choice([0, 1, 1, 1, 2, 4, 8], count)
    vc = np.where(random.random(count) < 0.8, 0, user % 20) if shape == "skewed" else user % 20
    state = random.choice(["COMPLETED", "FAILED", "CANCELLED"], count, p=[0.7, 0.2, 0.1])
    columns = {"id": number, "user": user, "vc": vc, "gpus": gpus, "cpus": gpus * 8 + 2, "state": state}
    return pl.DataFrame(columns | {"submit": submit, "start": start, "end": start + seconds}).with_columns(
        user=pl.format("user{}", "user"), vc=pl.format("vc{}", "vc"), ran=col("end") - col("start")
    )


def _time(name, form="%F %T"):
    return pl.from_epoch(name).dt.to_string(form)


def _clock(seconds):
    return pl.format("{}-{}", seconds // DAY_S, pl.from_epoch(seconds % DAY_S).dt.to_string("%T"))


def _helios(jobs):
    times = {f"{name}_time": _time(name) for name in ("submit", "start", "end")}
    amounts = {"gpu_num": "gpus", "cpu_num": "cpus", "node_num": 1}
    waited = col("start") - col("submit")
    return jobs.select("user", "vc", "state", job_id="id", **amounts, **times, duration="ran", queue=waited)


def helios(jobs, path):
    _helios(jobs).write_csv(path)


def quoted(jobs, path):
    _helios(jobs).write_csv(path, quote_style="always")


def gzipped(jobs, path):
    path.write_bytes(gzip.compress(_helios(jobs).write_csv().encode(), 1))


def damaged(jobs, path):
    """Every other row is bad, in one of two ways."""
    turn = col("job_id") % 4
    _helios(jobs).with_columns(
        gpu_num=pl.when(turn == 1).then(pl.format("x{}", "job_id")).otherwise(col("gpu_num").cast(str)),
        end_time=pl.when(turn == 3).then(pl.format("day {}", "job_id")).otherwise("end_time"),
    ).write_csv(path)


def acme(jobs, path):
    _helios(jobs).drop("vc").with_columns(
        col("^.*_time$") + "+08:00", job_id=pl.format("dlc{}", col("job_id").hash()), mem_per_pod_GB=1000
    ).write_csv(path)


GERMAN = "job_id=Nr,user=Wer,vc=Gruppe,gpus=Karten,submitted=Eingang,started=Beginn,ended=Ende"


def german(jobs, path):
    times = {"Eingang": "submit", "Beginn": "start", "Ende": "end"}
    jobs.select(
        Nr="id",
        Wer="user",
        Gruppe="vc",
        Karten=col("gpus") / 2,
        **{theirs: _time(ours, "%d.%m.%Y %H:%M:%S") for theirs, ours in times.items()},
    ).write_csv(path, separator=";", decimal_comma=True)


def _typed(jobs):
    return _helios(jobs).with_columns(col("^.*_time$").str.to_datetime())


def xlsx(jobs, path):
    with path.open("wb") as file:
        _typed(jobs).write_excel(file)


def parquet(jobs, path):
    _typed(jobs).write_parquet(path)


def quotas(jobs, path):
    """As many amounts as there are jobs: a thousand days, and a column for each VC."""
    days = pl.select(date=pl.from_epoch(BEGINS_S + pl.int_range(1000) * DAY_S).dt.date())
    amounts = jobs["gpus"].reshape((1000, -1)).arr.to_struct().struct.unnest()
    days.hstack(amounts).write_csv(path)


def sacct(jobs, path, name=None):
    """Each job has a batch step, and its CPU time."""
    rows = jobs.select(
        JobID=col("id").cast(str),
        JobIDRaw=col("id").cast(str),
        User="user",
        Account="vc",
        JobName=pl.lit(name or "train"),
        State="state",
        **{field.title(): _time(field, "%FT%T") for field in ("submit", "start", "end")},
        Elapsed=_clock(col("ran")),
        AllocTRES=pl.format("cpu={},gres/gpu={},mem={}G,node=1", "cpus", "gpus", col("cpus") * 4),
        TotalCPU=_clock(col("ran") * col("cpus") // 2),
    ).with_row_index()
    steps = rows.with_columns(col("JobID", "JobIDRaw") + ".batch", User=pl.lit(""), JobName=pl.lit("batch"))
    both = pl.concat([rows, steps]).sort("index", maintain_order=True).drop("index")
    both.write_csv(path, separator="|", quote_style="never")


def sacct_scripts(jobs, path):
    sacct(jobs, path, "ls | wc\ndate")


def _json(jobs, path, make, wrap=lambda items: items):
    path.write_text(json.dumps(wrap([make(job) for job in jobs.iter_rows(named=True)])))


def sacct_json(jobs, path):
    def make(job):
        tres = [("cpu", "", job["cpus"]), ("mem", "", 4096), ("node", "", 1), ("gres", "gpu", job["gpus"])]
        tres = [{"type": kind, "name": name, "id": 1, "count": count} for kind, name, count in tres]
        time = {"start": job["start"], "end": job["end"], "elapsed": job["ran"]}
        step = {"time": time | {"total": {"seconds": job["ran"]}}, "tres": {"allocated": tres}}
        about = {"job_id": job["id"], "name": "train", "user": job["user"], "account": job["vc"]}
        return about | {
            "state": {"current": [job["state"]]},
            "time": time | {"submission": job["submit"]},
            "tres": {"allocated": tres, "requested": tres},
            "steps": [step],
        }

    _json(jobs, path, make, lambda items: {"jobs": items})


def philly(jobs, path):
    def make(job):
        detail = [{"ip": "m1", "gpus": [f"gpu{card}" for card in range(job["gpus"])]}]
        attempt = {"start_time": job["start"], "end_time": job["end"], "detail": detail}
        about = {"jobid": f"application_1_{job['id']}", "vc": job["vc"], "user": job["user"]}
        return about | {"status": "Pass", "submitted_time": job["submit"], "attempts": [attempt]}

    _json(jobs.with_columns(map(_time, ["submit", "start", "end"])), path, make)


def yarn(jobs, path):
    def make(job):
        counts = {"memory-mb": 4096, "vcores": job["cpus"], "yarn.io/gpu": job["gpus"]}
        times = {"startedTime": "submit", "launchTime": "start", "finishedTime": "end"}
        return {
            "id": f"application_1_{job['id']}",
            "user": job["user"],
            "queue": job["vc"],
            "state": "FINISHED",
            "finalStatus": "SUCCEEDED",
            **{theirs: job[ours] * 1000 for theirs, ours in times.items()},
            "resourceSecondsMap": {
                f"entry#{at}": {"key": key, "value": str(count * job["ran"])}
                for at, (key, count) in enumerate(counts.items())
            },
        }

    _json(jobs, path, make, lambda items: {"apps": {"app": items}})
    path.write_text(re.sub(r'"entry#\d"', '"entry"', path.read_text()))  # as Hadoop repeats the key


def swf(jobs, path):
    times = [col("submit") - BEGINS_S, col("start") - col("submit"), "ran", "cpus", col("ran") // 2]
    owner = [col("user").str.strip_prefix("user"), col("vc").str.strip_prefix("vc")]
    lines = jobs.select(
        pl.format("{} {} {} {} {} {} 512 -1 -1 1024 1 {} {} 1 1 -1 -1 -1", "id", *times, *owner)
    )
    path.write_text("\n".join([f"; UnixStartTime: {BEGINS_S}", *lines.to_series(), ""]))


def _events(jobs):
    times = {"submitted_at": "submit", "started_at": "start"}
    times |= dict.fromkeys(["ended_at", "finished_at", "observed_at"], "end")
    return jobs.select(
        "user",
        "vc",
        topic=pl.lit("jobs"),
        event=pl.lit("finished"),
        **dict.fromkeys(["job_id", "allocation_id"], pl.format("job{}", "id")),
        gpu_milli=col("gpus") * 1000,
        **{ours: col(theirs) * 1000 for ours, theirs in times.items()},
    )


def jsonl(jobs, path):
    _events(jobs).write_ndjson(path)


def jsonl_damaged(jobs, path):
    """Every other line has a list where its user should be."""
    lines = _events(jobs).write_ndjson().splitlines()
    lines[::2] = (re.sub(r'"user":("\w+")', r'"user":[\1]', line) for line in lines[::2])
    path.write_text("\n".join(lines))
