"""Reaching Kafka, creating the topics, and asking where everyone has read to."""

import logging
import ssl
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from jobmeter.children import Child
from jobmeter.embedded.kafka import START_WITHIN_S, open_kafka
from jobmeter.producers.publisher import Publisher
from jobmeter.schemas.codec import MAX_MESSAGE_BYTES
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import INPUTS, JOBS, KINDS, Kind
from jobmeter.schemas.registry import Registry
from jobmeter.schemas.topics import Topics
from jobmeter.settings import Settings

OUTSIDE_PARTITIONS = 4
REACH_WITHIN_S = 8
ANSWER_WITHIN_S = 20

log = logging.getLogger("librdkafka")

# Leaders and coordinators are briefly missing whenever a broker starts or stops.
_patiently = retry(
    retry=retry_if_exception_type(KafkaException),
    stop=stop_after_delay(ANSWER_WITHIN_S),
    wait=wait_fixed(0.2),
    reraise=True,
)


class Kafka:
    """`connection` holds librdkafka's settings; `child` is the broker's process, if this one started it."""

    def __init__(self, connection: dict[str, Any], settings: Settings, child: Child | None = None) -> None:
        self.connection = connection
        self.topics = Topics(settings.topic_prefix)
        self.registry = Registry(settings.schema_registry, self.topics)
        self.child = child
        self._onlookers: dict[str, Consumer] = {}
        self._errors: list[KafkaError] = []
        self._admin = AdminClient(connection, error_cb=self._errors.append, logger=log)

    def close(self) -> None:
        while self._onlookers:
            self._onlookers.popitem()[1].close()
        del self._admin  # or it would complain of a broker that stops next

    def publisher(self) -> Publisher:
        return Publisher(self.connection, self.topics, self.registry)

    def prepare(self, partitions: int, within_s: float) -> None:
        """Create the topics that are missing, and learn their ids and partitions."""
        try:
            existing = self._admin.list_topics(timeout=within_s).topics
        except KafkaException as error:
            self._admin.poll(0)
            causes = [cause for cause in self._errors if cause.code() != KafkaError._ALL_BROKERS_DOWN]
            cause = (causes or error.args)[-1].str().rpartition("/bootstrap: ")[2].partition(" (after ")[0]
            raise JobmeterError(
                f"Cannot reach Kafka at {self.connection['bootstrap.servers']}: {cause}. "
                "Check JOBMETER_KAFKA, kafka_options and the broker."
            ) from error
        # The broker's own clock stamps messages, so every reader judges "the future" alike.
        config = {"message.timestamp.type": "LogAppendTime", "max.message.bytes": str(MAX_MESSAGE_BYTES)}
        names = [self.topics.of(kind) for kind in KINDS]
        missing = [NewTopic(name, partitions, config=config) for name in names if name not in existing]
        for creation in self._admin.create_topics(missing).values() if missing else ():
            if (failure := creation.exception()) and failure.args[
                0
            ].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise failure
        deadline_s = time.monotonic() + within_s
        while True:
            answers = self._admin.describe_topics(TopicCollection(names))
            if not any(answer.exception() for answer in answers.values()) or time.monotonic() > deadline_s:
                break
            time.sleep(0.1)  # news of a topic takes a moment to reach every broker
        self._described = {kind: answers[self.topics.of(kind)].result() for kind in KINDS}
        if len({self.partitions(kind) for kind in INPUTS}) > 1:
            inputs = ", ".join(self.topics.of(kind) for kind in INPUTS)
            raise JobmeterError(
                f"{inputs} differ in their number of partitions. Add some, so that they match."
            )

    def partitions(self, kind: Kind = JOBS) -> int:
        return len(self._described[kind].partitions)

    @_patiently
    def confirm_topics(self) -> None:
        answers = self._admin.describe_topics(TopicCollection([self.topics.of(kind) for kind in INPUTS]))
        for name, answer in answers.items():
            now, known = _answer(answer), self._described[self.topics.kind(name)]
            if (str(now.topic_id), len(now.partitions)) != (str(known.topic_id), len(known.partitions)):
                raise JobmeterError(f"{name} was made anew or given partitions. Start this role again.")

    def log(self, kind: Kind, partition: int) -> str:
        return f"{self._described[kind].topic_id}/{partition}"

    @_patiently
    def committed(self, role: str, kinds: Sequence[Kind], partition: int) -> dict[Kind, int]:
        with self._onlooker(role) as onlooker:
            places = onlooker.committed([self._place(kind, partition) for kind in kinds], ANSWER_WITHIN_S)
            if failure := next((place.error for place in places if place.error), None):
                raise KafkaException(failure)
        return {self.topics.kind(place.topic): max(0, place.offset) for place in places}

    def ends(self, kinds: Sequence[Kind], partition: int) -> dict[Kind, int]:
        return {kind: self._watermarks(kind, partition)[1] for kind in kinds}

    def start(self, kind: Kind, partition: int) -> int:
        return self._watermarks(kind, partition)[0]

    def lag(self, role: str, kinds: Sequence[Kind]) -> dict[tuple[Kind, int], tuple[int, int]]:
        """For each partition, the role's committed offset and the end."""
        places = [(kind, partition) for kind in kinds for partition in range(self.partitions(kind))]
        return {
            (kind, partition): (
                self.committed(role, [kind], partition)[kind],
                self.ends([kind], partition)[kind],
            )
            for kind, partition in places
        }

    def next_offset(self, kind: Kind, partition: int, offset: int) -> int:
        with closing(self.reader(**{"enable.partition.eof": True, "queued.min.messages": 1})) as reader:
            reader.assign([TopicPartition(self.topics.of(kind), partition, offset)])
            message = reader.poll(60)
            if message is None or ((error := message.error()) and error.code() != KafkaError._PARTITION_EOF):
                raise JobmeterError(f"Kafka did not answer a read of {self.topics.of(kind)}.")
            return message.offset() or 0

    def reader(self, **options: Any) -> Consumer:
        """A consumer for `assign`, which joins no group and commits nothing."""
        settings = {
            "group.id": self.topics.group("reader"),
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "isolation.level": "read_uncommitted",
        }
        return Consumer(self.connection | settings | options, logger=log)

    @_patiently
    def is_running(self, role: str) -> bool:
        [answer] = self._admin.describe_consumer_groups([self.topics.group(role)]).values()
        return bool(_answer(answer).members)

    def group_connection(self) -> dict[str, Any]:
        """For a group's member. The session is how long a killed one's partitions stand idle."""
        return {"session.timeout.ms": 12_000, "heartbeat.interval.ms": 500} | self.connection

    def faust_connection(self) -> dict[str, Any]:
        """The same connection, in Faust's words."""
        import faust

        option = self.group_connection().get
        protocol, context = str(option("security.protocol", "")).upper(), None
        if protocol.endswith("SSL"):
            context = ssl.create_default_context(cafile=option("ssl.ca.location"))
            context.check_hostname = option("ssl.endpoint.identification.algorithm") != "none"
            if certificate := option("ssl.certificate.location"):
                context.load_cert_chain(certificate, option("ssl.key.location"), option("ssl.key.password"))
        credentials: Any = context
        if protocol.startswith("SASL"):
            credentials = faust.SASLCredentials(
                username=option("sasl.username"),
                password=option("sasl.password"),
                mechanism=option("sasl.mechanism") or option("sasl.mechanisms"),
                ssl_context=context,
            )
        brokers = [f"kafka://{broker}" for broker in self.connection["bootstrap.servers"].split(",")]
        return {
            "broker": brokers,
            "broker_credentials": credentials,
            "broker_session_timeout": int(option("session.timeout.ms", 0)) / 1000,
            "broker_heartbeat_interval": int(option("heartbeat.interval.ms", 0)) / 1000,
        }

    def _place(self, kind: Kind, partition: int) -> TopicPartition:
        return TopicPartition(self.topics.of(kind), partition)

    @_patiently
    def _watermarks(self, kind: Kind, partition: int) -> tuple[int, int]:
        with self._onlooker("sink") as onlooker:
            return onlooker.get_watermark_offsets(self._place(kind, partition), ANSWER_WITHIN_S)

    @contextmanager
    def _onlooker(self, role: str) -> Iterator[Consumer]:
        """A client that asks about a role's group without joining it.

        One that only asks never learns that a leader or coordinator has changed, so any failure discards it.
        """
        if role not in self._onlookers:
            options = {"group.id": self.topics.group(role)}
            self._onlookers[role] = self.reader(**options)
        try:
            yield self._onlookers[role]
        except KafkaException:
            self._onlookers.pop(role).close()
            raise


def _answer(future: Future[Any]) -> Any:
    try:
        return future.result(ANSWER_WITHIN_S)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None


@contextmanager
def open_broker(settings: Settings) -> Iterator[Kafka]:
    """The broker that the settings name, or else the embedded one, with its topics in place."""
    try:
        with ExitStack() as stack:
            if settings.kafka:
                password = {"sasl.password": settings.kafka_password} if settings.kafka_password else {}
                kafka = Kafka(
                    {**settings.kafka_options, **password, "bootstrap.servers": settings.kafka}, settings
                )
                partitions, within_s = OUTSIDE_PARTITIONS, REACH_WITHIN_S
            else:
                running = stack.enter_context(open_kafka(settings))
                kafka = Kafka(running.connection, settings, running.child)
                partitions, within_s = 1, START_WITHIN_S
            stack.callback(kafka.close)
            kafka.prepare(settings.partitions or partitions, within_s)
            yield kafka
    except KafkaException as error:
        raise JobmeterError(f"Kafka: {error.args[0].str()}. Check kafka_options and the broker.") from error
