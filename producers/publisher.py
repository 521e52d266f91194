"""Sending to Kafka: idempotent, compressed, and with every delivery checked."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from jobmeter.schemas import codec
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import Poll
from jobmeter.schemas.registry import Registry
from jobmeter.schemas.topics import Message, Topics

log = logging.getLogger("librdkafka")


class Publisher:
    """`connection` holds librdkafka's settings for reaching the broker."""

    def __init__(
        self, connection: Mapping[str, Any], topics: Topics, registry: Registry | None = None
    ) -> None:
        self._topics = topics
        self._registry = registry or Registry(None, topics)
        settings = {
            "message.timeout.ms": 120_000,
            **connection,
            "enable.idempotence": True,
            "compression.type": "lz4",
            "partitioner": "murmur2_random",  # Java's, so that any producer finds a cluster's partition
            "message.max.bytes": codec.MAX_MESSAGE_BYTES,
            "queue.buffering.max.kbytes": 64 << 10,
        }
        self._producer = Producer(settings, logger=log)

    def publish(self, messages: Iterable[Message]) -> None:
        """Blocks until the broker has acknowledged every message. If this raises, some may have arrived."""
        failures: list[KafkaError] = []

        def delivered(error: KafkaError | None, _: object) -> None:
            if error is not None:
                failures.append(error)

        try:
            for kind, key, plain in messages:
                value = self._registry.outgoing(kind, plain)
                while not failures:
                    try:
                        self._producer.produce(self._topics.of(kind), value, key, on_delivery=delivered)
                        break
                    except BufferError:
                        self._producer.poll(0.05)
                self._producer.poll(0)
                if failures:
                    break
        except KafkaException as error:
            failures.append(error.args[0])
        self._producer.flush()
        if failures:
            raise JobmeterError(
                f"Kafka did not take a message: {failures[0].str()}. Check the broker, then run this again; "
                "repeats are harmless."
            )

    def send(self, polls: Iterable[Poll]) -> None:
        """Publish polls, in order."""
        self.publish(
            Message(poll.kind, poll.cluster, value) for poll in polls for value in codec.encode_poll(poll)
        )
