"""The sink role: consume, decode, insert, and only then commit."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import polars as pl
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka import Message as Consumed

from jobmeter.schemas import codec
from jobmeter.schemas.frames import INPUTS, REJECTED, USAGE, USAGE_USER, USAGE_VC, Kind
from jobmeter.schemas.intake import rejections, take_in
from jobmeter.schemas.topics import Fetched, Message, Publish, Topics
from jobmeter.sinks.events import store_records
from jobmeter.sinks.store import Store

BATCH_MESSAGES = 100_000
BATCH_WAIT_S = 0.4

_WINDOW_TABLES = {USAGE_USER: "user_windows", USAGE_VC: "vc_windows"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sink:
    topics: Topics
    store: Store
    publish: Publish
    partitions: int
    log_of: Callable[[Kind, int], str]

    def run(self, connection: Mapping[str, Any], stopping: threading.Event) -> None:
        """Consume until `stopping` is set. Any failure to store is raised, with nothing committed."""
        settings = {
            **connection,
            "group.id": self.topics.group("sink"),
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "enable.partition.eof": True,  # the last offsets may be transaction markers, not messages
            "isolation.level": "read_uncommitted",  # as Faust reads
            "session.timeout.ms": 12_000,
            "heartbeat.interval.ms": 1000,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 20,
        }
        with closing(Consumer(settings, logger=logging.getLogger("librdkafka"))) as consumer:
            consumer.subscribe([self.topics.of(kind) for kind in (*INPUTS, *USAGE)])
            while not stopping.is_set():
                if offsets := self._store_batch(consumer.consume(BATCH_MESSAGES, BATCH_WAIT_S)):
                    try:
                        consumer.commit(offsets=offsets, asynchronous=False)
                    except KafkaException as error:  # a rebalance; the next owner stores these again
                        log.info("Could not commit: %s", error)

    def write(self, fetched: Fetched) -> None:
        """Store one partition's messages, and pass on those that cannot be used as they are."""
        kind, topic = fetched.kind, self.topics.of(fetched.kind)
        if kind in USAGE:
            windows, faults = codec.decode(kind, fetched.values)
            self.store.insert(_WINDOW_TABLES[kind], windows.drop("index"))
            self._reject(rejections(fetched, topic, faults))
            return
        intake = take_in(fetched, topic, self.partitions)
        log_name = pl.lit(self.log_of(kind, fetched.partition))
        store_records(self.store, kind, intake.records.with_columns(log=log_name))
        marks = intake.frames.select(
            "cluster", "source", "complete_through", "poll_interval_ms", topic=pl.lit(kind.name)
        )
        self.store.insert("marks", marks.drop_nulls("complete_through"))
        self.publish(intake.misrouted)
        self._reject(intake.rejections)

    def _store_batch(self, messages: list[Consumed]) -> list[TopicPartition]:
        """Returns the offsets to commit."""
        batches: dict[tuple[Any, Any], list[Consumed]] = defaultdict(list)
        offsets: dict[tuple[Any, Any], Any] = {}
        for message in messages:
            place = message.topic(), message.partition()
            if (error := message.error()) is None:
                batches[place].append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                offsets[place] = message.offset()
            elif error.fatal():
                raise KafkaException(error)
            else:
                log.warning("Kafka: %s", error.str())
        for (topic, partition), batch in batches.items():
            fetched = Fetched(
                self.topics.kind(topic),
                partition,
                [message.offset() or 0 for message in batch],
                [message.timestamp()[1] for message in batch],
                [message.value() or b"" for message in batch],
            )
            self.write(fetched)
            offsets[topic, partition] = max(offsets.get((topic, partition), 0), fetched.offsets[-1] + 1)
        return [TopicPartition(*place, offset) for place, offset in offsets.items()]

    def _reject(self, rejected: pl.DataFrame) -> None:
        if rejected.height:
            first = rejected.row(0, named=True)
            log.warning("Rejected %d on %s, such as: %s", rejected.height, first["topic"], first["reason"])
            self.store.insert("rejections", rejected)
            self.publish(
                Message(REJECTED, first["topic"], value) for value in codec.encode(REJECTED, rejected)
            )
