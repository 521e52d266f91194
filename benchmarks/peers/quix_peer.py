"""One-minute totals per user in Quix Streams."""

from frames import CONNECTION, JOBS, MINUTE, NAME, add, parts
from quixstreams import Application
from quixstreams.kafka import ConnectionConfig
from quixstreams.models import JSONSerializer

app = Application(
    ConnectionConfig.from_librdkafka_dict(CONNECTION),
    consumer_group=NAME,
    auto_offset_reset="earliest",
    commit_interval=1.0,
    producer_extra_config={"compression.type": "lz4", "linger.ms": 50},
    loglevel="WARNING",
)
totals = JSONSerializer(dumps=lambda result: str(result[1]))
stream = app.dataframe(app.topic(f"{NAME}.in", value_deserializer="bytes"))
if JOBS:
    stream = stream.apply(lambda frame, state: parts(frame, state.get, state.set), stateful=True, expand=True)
else:
    stream = stream.apply(lambda frame: parts(frame, None, None), expand=True)
(
    stream.set_timestamp(lambda part, *_: part[1])
    .group_by(lambda part: part[0], name="owner")
    .tumbling_window(MINUTE, grace_ms=3 * MINUTE)
    .reduce(lambda totals, part: add(totals, part[2]), lambda part: part[2])
    .current()
    .apply(lambda window, owner, *_: (f"{owner}|{window['start']}", window["value"]), metadata=True)
    .to_topic(
        app.topic(f"{NAME}.out", key_serializer="str", value_serializer=totals), key=lambda result: result[0]
    )
)
app.run()
