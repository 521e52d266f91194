"""What the Python peers share. Their arguments are PROPERTIES NAME samples|jobs plain|combined SCHEMA."""

import io
import sys
from pathlib import Path

import fastavro

MINUTE = 60_000

_, properties, NAME, subject, style, schema = sys.argv
CONNECTION = dict(line.split("=", 1) for line in Path(properties).read_text().splitlines())
JOBS, COMBINED = subject == "jobs", style == "combined"
SCHEMA = fastavro.schema.load_schema(schema)


def add(a, b):
    return [a[0] + b[0], a[1] + b[1], a[2] + b[2]]


def parts(frame, last_seen, remember):
    """(owner, minute, totals) for each minute of each record. A sighting counts from the one before it."""
    found, sums = [], {}
    for record in fastavro.schemaless_reader(io.BytesIO(frame), SCHEMA):
        start, end = record["start_at"], record["end_at"]
        if JOBS:
            start = last_seen(record["allocation"]) or start
            remember(record["allocation"], end)
        owner = f"{record['vc']}|{record['user']}"
        for minute in range(start - start % MINUTE, end, MINUTE) if start < end else ():
            length = min(end, minute + MINUTE) - max(start, minute)
            totals = [record["gpu"] * length, record["cpu"] * length, record["memory"] * length]
            if COMBINED:
                sums[owner, minute] = add(sums.get((owner, minute), (0, 0, 0)), totals)
            else:
                found.append((owner, minute, totals))
    return found or [(*key, totals) for key, totals in sums.items()]
