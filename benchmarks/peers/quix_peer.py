"""Window totals in Quix Streams."""

from frames import CONNECTION, JOBS, LENGTHS, NAME, add, parts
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
stream = stream.set_timestamp(lambda part, *_: part[2]).group_by(lambda part: part[0], name="owner")
output = app.topic(f"{NAME}.out", key_serializer="str", value_serializer=totals)


def keyed(window, owner, *_):
    return f"{owner}|{window['end'] - window['start']}|{window['start']}", window["value"]


for length in LENGTHS:
    (
        stream.filter(lambda part, length=length: part[1] == length)
        .tumbling_window(length, grace_ms=3 * length)
        .reduce(lambda totals, part: add(totals, part[3]), lambda part: part[3])
        .current()
        .apply(keyed, metadata=True)
        .to_topic(output, key=lambda result: result[0])
    )
app.run()
