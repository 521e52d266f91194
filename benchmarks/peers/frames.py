"""What the Python peers share. Their arguments are PROPERTIES NAME samples|jobs plain|combined SCHEMA."""

import io
import sys
from pathlib import Path

import fastavro

MINUTE, QUARTER = LENGTHS = 60_000, 900_000

_, properties, NAME, subject, style, schema = sys.argv
CONNECTION = dict(line.split("=", 1) for line in Path(properties).read_text().splitlines())
JOBS, COMBINED = subject == "jobs", style == "combined"
SCHEMA = fastavro.schema.load_schema(schema)


def add(a, b):
    return [a[0] + b[0], a[1] + b[1], a[2] + b[2]]


def parts(frame, last_seen, remember):
    """(key, length, start, totals) to add to windows. A sighting counts from the one before it.

    A plain peer gets each record's part of a user's minute by itself. The rest always come added up.
    """
    found, sums = [], {}
    for record in fastavro.schemaless_reader(io.BytesIO(frame), SCHEMA):
        start, end = record["start_at"], record["end_at"]
        if JOBS:
            start = last_seen(record["allocation"]) or start
            remember(record["allocation"], end)
        vc, user = record["vc"], record["user"]
        for minute in range(start - start % MINUTE, end, MINUTE) if start < end else ():
            length = min(end, minute + MINUTE) - max(start, minute)
            totals = [record["gpu"] * length, record["cpu"] * length, record["memory"] * length]
            sums[vc, user, minute] = add(sums.get((vc, user, minute), (0, 0, 0)), totals)
            if not COMBINED:
                found.append((f"{vc}|{user}", MINUTE, minute, totals))
    wider = {}
    for (vc, user, minute), totals in sums.items():
        quarter = minute - minute % QUARTER
        if COMBINED:
            found.append((f"{vc}|{user}", MINUTE, minute, totals))
        for key in (
            (f"{vc}|", MINUTE, minute),
            (f"{vc}|", QUARTER, quarter),
            (f"{vc}|{user}", QUARTER, quarter),
        ):
            wider[key] = add(wider.get(key, (0, 0, 0)), totals)
    return found + [(*key, totals) for key, totals in wider.items()]
