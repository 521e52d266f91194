"""`jobmeter tail`: a topic's records as they arrive. It joins no group and commits nothing."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby

import polars as pl
from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition

from jobmeter.broker import Kafka, open_broker
from jobmeter.console import say
from jobmeter.reports.records import Filter, RecordTable, flatten
from jobmeter.schemas import codec
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import KINDS, Kind
from jobmeter.schemas.topics import Fetched, Topics
from jobmeter.settings import Settings

BATCH_MESSAGES = 200  # a frame may hold 100,000 records


def tail(
    settings: Settings,
    name: str,
    filters: Sequence[str],
    from_start: bool,
    follow: bool,
    output: str,
    timezone: str,
) -> None:
    topics = Topics(settings.topic_prefix)
    kind = next((kind for kind in KINDS if name in (kind.name, topics.of(kind))), None)
    if kind is None:
        raise JobmeterError(f"There is no topic {name!r}. Choose from {', '.join(k.name for k in KINDS)}.")
    topic, wanted, table = topics.of(kind), Filter.parse(kind, filters), RecordTable(kind, timezone)
    with suppress(KeyboardInterrupt), open_broker(settings) as kafka:
        if follow and kafka.child:
            if not from_start:
                raise JobmeterError(
                    "No `jobmeter run` is up, so nothing new can arrive. Start it, or add --from-start."
                )
            follow = False
        for fetched in _read(kafka, kind, from_start or not follow, follow):
            messages, faults = codec.decode(kind, kafka.registry.incoming(fetched).values)
            for index, reason in faults.items():
                say(f"Skipped offset {fetched.offsets[index]} of partition {fetched.partition}: {reason}")
            rows = flatten(kind, messages.drop("index"), wanted)
            if output == "json":
                sys.stdout.write(rows.select(pl.lit(topic).alias("topic"), pl.all()).write_ndjson())
            else:
                sys.stdout.writelines(table.lines(rows))
            sys.stdout.flush()


def _read(kafka: Kafka, kind: Kind, from_start: bool, follow: bool) -> Iterator[Fetched]:
    topic = kafka.topics.of(kind)
    ends = {partition: kafka.ends([kind], partition)[kind] for partition in range(kafka.partitions(kind))}
    with closing(kafka.reader(**{"enable.partition.eof": True, "fetch.wait.max.ms": 100})) as reader:
        reader.assign(
            [
                TopicPartition(topic, partition, OFFSET_BEGINNING if from_start else end)
                for partition, end in ends.items()
            ]
        )
        if follow:
            say(f"Following {topic}. Stop with Ctrl-C.")
        unread = set(ends)
        while follow or unread:
            messages = []
            for message in reader.consume(BATCH_MESSAGES, 0.2):
                partition, error = message.partition() or 0, message.error()
                if error is None and (follow or (message.offset() or 0) < ends[partition]):
                    messages.append(message)
                elif error is None or error.code() == KafkaError._PARTITION_EOF:
                    unread.discard(partition)
                else:
                    raise JobmeterError(f"Kafka: {error.str()}. Check the broker, and who may read {topic}.")
            for partition, group in groupby(messages, lambda message: message.partition() or 0):
                yield Fetched(
                    kind,
                    partition,
                    *zip(
                        *((m.offset() or 0, m.timestamp()[1], m.value() or b"") for m in group), strict=True
                    ),
                )
