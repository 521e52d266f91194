"""Window totals in Faust's windowed tables. With one partition they need no repartitioning."""

import faust
from frames import CONNECTION, LENGTHS, NAME, add, parts

app = faust.App(
    NAME,
    broker=f"kafka://{CONNECTION['bootstrap.servers']}",
    broker_credentials=faust.SASLCredentials(username="jobmeter", password=CONNECTION["sasl.password"]),
    web_enabled=False,
    topic_partitions=1,
    broker_commit_interval=0.5,
    producer_linger=0.05,
    producer_compression_type="lz4",
    stream_recovery_delay=0,
)
inputs = app.topic(f"{NAME}.in", key_serializer="raw", value_serializer="raw")
outputs = app.topic(f"{NAME}.out", key_serializer="raw")
seen = app.Table("seen")
tables = {
    length: app.Table(f"totals{length}", default=lambda: [0, 0, 0])
    .tumbling(length / 1000, expires=30 * 24 * 3600)
    .table
    for length in LENGTHS
}


@app.agent(inputs)
async def count(frames):
    async for frame in frames:
        changed = {}
        for owner, length, start, part in parts(frame, seen.get, seen.__setitem__):
            # What `totals[owner] += part` does, at the record's time instead of the frame's.
            tables[length]._apply_window_op(add, owner, part, start / 1000)
            changed[f"{owner}|{length}|{start}"] = tables[length]._windowed_timestamp(owner, start / 1000)
        for key, value in changed.items():
            await outputs.send(key=key.encode(), value=value)


faust.Worker(app, loglevel="error", quiet=True).execute_from_commandline()
