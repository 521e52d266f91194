"""One-minute totals per user in a Faust windowed table. With one partition it needs no repartitioning."""

import faust
from frames import CONNECTION, MINUTE, NAME, add, parts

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
totals = app.Table("totals", default=lambda: [0, 0, 0]).tumbling(MINUTE / 1000, expires=30 * 24 * 3600)


@app.agent(inputs)
async def count(frames):
    async for frame in frames:
        changed = {}
        for owner, minute, part in parts(frame, seen.get, seen.__setitem__):
            # What `totals[owner] += part` does, at the record's time instead of the frame's.
            totals.table._apply_window_op(add, owner, part, minute / 1000)
            changed[owner, minute] = totals.table._windowed_timestamp(owner, minute / 1000)
        for (owner, minute), value in changed.items():
            await outputs.send(key=f"{owner}|{minute}".encode(), value=value)


faust.Worker(app, loglevel="error", quiet=True).execute_from_commandline()
