"""Reading a topic as an outsider would, with fastavro."""

import io
import json
from contextlib import closing

import fastavro
from confluent_kafka import TopicPartition


def read_all(kafka, kind):
    """Every message so far, with times as integers."""
    schema = fastavro.parse_schema(json.loads(kind.canonical))
    messages = []
    with closing(kafka.reader(**{"enable.partition.eof": True, "fetch.wait.max.ms": 10})) as reader:
        for partition in range(kafka.partitions(kind)):
            reader.assign([TopicPartition(kafka.topics.of(kind), partition, 0)])
            while (message := reader.poll(60)).error() is None:
                messages.append(fastavro.schemaless_reader(io.BytesIO(message.value()[10:]), schema))
    return messages
