"""Topic and consumer group names, and what is sent to and read from a topic."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from confluent_kafka import murmur2

from jobmeter.schemas.frames import KINDS, Kind


@dataclass(frozen=True)
class Topics:
    """The names of one installation."""

    prefix: str = "jobmeter"

    def of(self, kind: Kind) -> str:
        return f"{self.prefix}.{kind.name}"

    def kind(self, topic: str) -> Kind:
        return next(kind for kind in KINDS if self.of(kind) == topic)

    def group(self, role: str) -> str:
        return f"{self.prefix}.{role}"


def partition_of(cluster: str, partitions: int) -> int:
    """The partition that Java's default partitioner gives a cluster's messages."""
    return murmur2(cluster.encode(), partitions)


class Message(NamedTuple):
    kind: Kind
    key: str
    value: bytes


Publish = Callable[[Iterable[Message]], None]
"""Returns once the broker has every message, or raises."""


class Position(NamedTuple):
    """A place in one partition's log."""

    log: str
    offset: int


OUTSIDE_KAFKA = Position("", -1)  # of rows written straight to the store
EVERYTHING = Position("", 0)  # no stored row is at or after it


class Fetched(NamedTuple):
    """Consecutive messages of one partition, as columns."""

    kind: Kind
    partition: int
    offsets: Sequence[int]
    received_at: Sequence[int]
    values: Sequence[bytes]


class Broker(Protocol):
    """The broker's word on partitions and offsets."""

    def partitions(self) -> int: ...

    def confirm_topics(self) -> None:
        """Raise if what `partitions` and `log` say no longer holds."""

    def log(self, kind: Kind, partition: int) -> str:
        """A name for the partition that changes if its topic is made anew."""

    def committed(self, role: str, kinds: Sequence[Kind], partition: int) -> dict[Kind, int]: ...

    def ends(self, kinds: Sequence[Kind], partition: int) -> dict[Kind, int]: ...

    def start(self, kind: Kind, partition: int) -> int:
        """The first offset that retention has spared."""

    def next_offset(self, kind: Kind, partition: int, offset: int) -> int:
        """The first offset from `offset` on that holds a message, or else the partition's end."""
