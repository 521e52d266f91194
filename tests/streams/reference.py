"""The accounting rules, written naively from docs/accounting.md, and random events to try them on."""

import random
from collections import Counter, defaultdict
from itertools import pairwise

from jobmeter.schemas.frames import JOBS, SAMPLES

MINUTE, QUARTER = 60_000, 900_000
UNITS = {"gpu": "milli", "cpu": "milli", "memory": "mib"}
SAMPLED = UNITS | {"gpu_memory": "mib"}


def grouped(rows, *names):
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in names)].append(row)
    return groups.values()


def comparable(row, names):
    return [(row[name] is not None, row[name]) for name in names]


def end_of(record):
    return record["ended_at"] or record["finished_at"]


def rank(record):
    reported = end_of(record) is not None and not record["estimated"]
    return reported, record["observed_at"], comparable(record, JOBS.columns)


def owner(record):
    return record["vc"] or "(unassigned)", record["user"] or "(unassigned)", record["gpu_model"]


def cut(start, end, length):
    """(window, start, end) for each window that [start, end) touches."""
    windows = range(start - start % length, end, length) if start < end else []
    return [(window, max(start, window), min(end, window + length)) for window in windows]


def allocation(records):
    """Its stretches as (start, end, record in force), and its holdings as (start, end, resource, amount)."""
    records = sorted(records, key=rank)
    start = records[-1]["started_at"]
    if start is None:
        return [], []
    counters = {
        name: [r for r in records if r[f"{name}_counter_{unit}_ms"] is not None]
        for name, unit in UNITS.items()
    }
    end = max(end_of(records[-1]) or records[-1]["observed_at"], start + any(counters.values()))

    def in_force(moment):
        moment = max(moment, min(record["since"] or 0 for record in records))
        return [record for record in records if (record["since"] or 0) <= moment][-1]

    cuts = sorted({start, end} | {r["since"] for r in records if r["since"] and start < r["since"] < end})
    stretches = [(a, b, in_force(a)) for a, b in pairwise(cuts)] or [(start, end, records[-1])]
    holdings = []
    for name, unit in UNITS.items():
        if not (readings := counters[name]):
            holdings += [(a, b, name, record[f"{name}_{unit}"]) for a, b, record in stretches]
            continue
        times = [min(max(end_of(r) or r["observed_at"], start + 1), end) for r in readings]
        counts = [r[f"{name}_counter_{unit}_ms"] for r in readings]
        points = {start: 0} | {min(times[i:]): min(counts[i:]) for i in range(len(readings))}
        for (a, low), (b, high) in pairwise(points.items()):
            even, left = divmod(high - low, b - a)
            holdings += [(a, b, name, even), (a, a + left, name, 1)]
    return stretches, holdings


def totals(job_records, samples, length):
    """{(window, vc, user, gpu_model, measure): total} and {(window, vc or None): peak}, without zeros."""
    sums, gpus, tenures = Counter(), [], []
    for job in grouped(job_records, "job_id"):
        winners = [max(records, key=rank) for records in grouped(job, "allocation_id")]
        last = max(
            winners,
            key=lambda r: (
                bool(r["finished_at"]) and not r["estimated"],
                r["observed_at"],
                r["allocation_id"],
            ),
        )
        who = (*owner(last)[:2], "")
        if submitted := min(filter(None, (r["submitted_at"] for r in winners)), default=None):
            sums[submitted - submitted % length, *who, "jobs_submitted"] += 1
        if last["outcome"]:
            sums[last["finished_at"] - last["finished_at"] % length, *who, f"jobs_{last['outcome']}"] += 1
        for records in grouped(job, "allocation_id"):
            stretches, holdings = allocation(records)
            previous = None
            for a, b, record in stretches:
                holder = record["sample_key"] or record["allocation_id"], owner(record)
                tenures.append((tenures.pop()[0] if holder == previous else a, b, *holder))
                previous = holder
                for start, end, name, amount in holdings:
                    for window, x, y in cut(max(a, start), min(b, end), length):
                        sums[window, *owner(record), f"{name}_held_{UNITS[name]}_ms"] += amount * (y - x)
                        gpus += [(window, x, y, owner(record)[0], amount)] * (name == "gpu")

    values = [f"{n}_used_{u}" for n, u in SAMPLED.items()] + [f"{n}_reserved_{u}" for n, u in UNITS.items()]
    for series in grouped(samples, "sample_key", "task", "device"):
        for name, unit in SAMPLED.items():
            measured = [sample for sample in series if sample[f"{name}_used_{unit}"] is not None]
            parts = [
                {"quarter": quarter, "from": a, "to": b, **sample}
                for sample in measured
                for quarter, a, b in cut(sample["start_at"], sample["end_at"], QUARTER)
            ]
            for together in grouped(parts, "quarter"):
                together.sort(key=lambda part: (part["from"], part["to"], comparable(part, values)))
                for part, following in zip(together, [*together[1:], None], strict=True):
                    who = holder_of(tenures, part["sample_key"], part["quarter"])
                    used, reserved = part[f"{name}_used_{unit}"], part.get(f"{name}_reserved_{unit}", 0)
                    reserved *= part["sample_key"] != ""
                    for window, a, b in cut(
                        part["from"], min(part["to"], following["from"] if following else part["to"]), length
                    ):
                        sums[window, *who, f"{name}_used_{unit}_ms"] += used * (b - a)
                        sums[window, *who, f"{name}_covered_{unit}_ms"] += reserved * (b - a)
                        sums[window, *who, f"{name}_idle_{unit}_ms"] += (
                            reserved * (b - a) * (used < 0.05 * reserved)
                        )

    peaks, by_window = Counter(), defaultdict(list)
    for window, *held in gpus:
        by_window[window].append(held)
    for window, held in by_window.items():
        for moment, _, vc, _ in held:
            for scope in vc, None:
                level = sum(
                    amount for a, b, other, amount in held if a <= moment < b and scope in (other, None)
                )
                peaks[window, scope] = max(peaks[window, scope], level)
    return dict(+sums), dict(+peaks)


def holder_of(tenures, key, quarter):
    claims = [
        (min(end, quarter + QUARTER) - max(start, quarter), who)
        for start, end, other, who in tenures
        if other == key and start - MINUTE < quarter + QUARTER and quarter < end + QUARTER
    ]
    return max(claims)[1] if claims else ("(unassigned)", "(unassigned)", "")


def flatten(user_windows, vc_windows, length):
    """Window messages, as dictionaries, in the form that `totals` returns."""
    sums, peaks = Counter(), Counter()
    for window in user_windows:
        for row in window["records"] if window["length_ms"] == length else []:
            who = row["vc"], row["user"], row["gpu_model"]
            sums.update(
                {(window["start_at"], *who, name): n for name, n in row.items() if isinstance(n, int)}
            )
    for window in vc_windows:
        if window["length_ms"] == length:
            peaks[window["start_at"], None] = window["cluster_gpu_peak_milli"]
            peaks.update(
                {(window["start_at"], row["vc"]): row["gpu_peak_milli"] for row in window["records"]}
            )
    return {key: n for key, n in sums.items() if n}, dict(+peaks)


def awkward_events(seed, start, hours=2):
    """Records that contradict, tie with, resize, move and correct each other, and samples that overlap."""
    rng = random.Random(seed)

    def moment(low=start):
        return low + rng.randrange(0, start + hours * 3_600_000 - low + 1, rng.choice([1, 20_000, 450_000]))

    def maybe(value, share=0.5):
        return value if rng.random() < share else None

    records = []
    for job in range(6):
        submitted = moment()
        for attempt in range(rng.randint(1, 2)):
            usual_start, counted = moment(submitted), rng.random() < 0.3
            for _ in range(rng.randint(1, 5)):
                started = rng.choice([usual_start] * 6 + [moment(submitted), None])
                ended = maybe(moment(started or submitted), 0.3)
                finished = maybe(ended)
                records.append(
                    {
                        "job_id": f"j{job}",
                        "allocation_id": f"j{job}.{attempt}" if started else "",
                        "event": "running",
                        "observed_at": moment(ended or started or submitted),
                        "vc": rng.choice("aaaab"),
                        "user": rng.choice(["x", "x", "y", ""]),
                        "gpu_model": rng.choice(["A100", "A100", "A100", ""]),
                        "submitted_at": maybe(submitted, 0.9),
                        "started_at": started,
                        "ended_at": ended,
                        "finished_at": finished,
                        "outcome": finished and rng.choice(["succeeded", "failed", "cancelled", None]),
                        "estimated": bool(ended) and rng.random() < 0.3,
                        "since": maybe(moment(), 0.4),
                        "gpu_milli": rng.choice([0, 500, 8000]),
                        "cpu_milli": rng.choice([0, 1000]),
                        "memory_mib": rng.choice([1, 2**20]),
                        "gpu_counter_milli_ms": maybe(rng.randrange(10**10), 0.8 * counted),
                        "memory_counter_mib_ms": maybe(rng.randrange(10**12), 0.5 * counted),
                        "sample_key": "pod" if job < 2 else "",
                    }
                )
                if rng.random() < 0.2:
                    records.append(records[-1] | {"gpu_milli": 3000, "vc": "c"})

    samples = []
    for _ in range(60):
        begins = moment()
        for _ in range(rng.choice([1, 1, 2, 3])):
            samples.append(
                {
                    "sample_key": rng.choice(["pod", "pod", "j2.0", "j3.1", "nobody", ""]),
                    "device": rng.choice(["0", "0", "1"]),
                    "start_at": begins,
                    "end_at": begins + rng.choice([1, 10_000, 200_000, 1_500_000]),
                    "gpu_used_milli": maybe(rng.choice([0, 49, 50, 1000]), 0.8),
                    "cpu_used_milli": maybe(rng.randrange(2000)),
                    "gpu_memory_used_mib": maybe(rng.randrange(80_000)),
                    "gpu_reserved_milli": 1000,
                    "cpu_reserved_milli": rng.choice([0, 2000]),
                }
            )
    return JOBS.records(records), SAMPLES.records(samples)
