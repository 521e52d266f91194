"""The Faust app: it joins the consumer group, and hands each partition's messages to its owner."""

import asyncio
import logging
import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

import faust
from aiokafka.errors import IllegalStateError, KafkaError
from faust.transport.consumer import Consumer
from faust.transport.utils import DefaultSchedulingStrategy
from faust.types import TP

from jobmeter.schemas.clock import now_at
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import Kind
from jobmeter.schemas.intake import Intake
from jobmeter.schemas.topics import Fetched
from jobmeter.streams.backlog import Backlog, Fetch
from jobmeter.streams.owner import READ, Owner, Ports

FETCH_WAIT_MS = 50
BACKLOG_AFTER_MS = 1000
TEND_EVERY_S = 0.25
STALLED_AFTER_S = 2.0
GIVE_UP_AFTER_S = 60
ANSWER_WITHIN_S = 20
LEAVE_WITHIN_S = 5
STUCK_AFTER_S = 600

T = TypeVar("T")

log = logging.getLogger(__name__)


class DeposedError(Exception):
    """The group has been rebalanced, so whatever this worker holds in memory may be another's now."""


class WholeFetches(DefaultSchedulingStrategy):
    """Passes each partition's fetch through Faust as one event, whose value is the list of records.

    Faust spends several asyncio tasks on every event. It also drops events whose offset it thinks it
    has passed; the owner does that check itself, so these all carry the highest offset.
    """

    def iterate(self, records: Mapping[TP, list[Any]]) -> Iterator[tuple[TP, Any]]:
        for tp, fetch in records.items():
            yield tp, replace(fetch[-1], value=fetch, key=None, offset=2**62)


class Worker:
    """`connection` holds Faust's settings for reaching the broker."""

    def __init__(self, ports: Ports, connection: Mapping[str, Any], scratch: str) -> None:
        self._ports = ports
        self._loop = asyncio.get_running_loop()
        self._turn = asyncio.Lock()  # owners run in a thread, one call at a time
        self._decoding, self._owning = ThreadPoolExecutor(2), ThreadPoolExecutor(1)
        self._backlog = Backlog()
        self.stopping = asyncio.Event()
        self.failure: Exception | None = None
        self._owners: dict[int, Owner] = {}
        self._generation = -1
        self._stalled_turns = 0
        self._moved_s: dict[TP, float] = {}
        self.app = faust.App(
            ports.topics.group("streams"),
            **connection,
            datadir=scratch,
            web_enabled=False,
            topic_disable_leader=True,
            topic_allow_declare=False,
            ConsumerScheduler=WholeFetches,
            consumer_auto_offset_reset="earliest",
            consumer_max_fetch_size=2 << 20,
            # A leader that started while the broker was away knows no topics, and assigns nobody anything
            # until it next asks.
            consumer_metadata_max_age_ms=2000,
            broker_max_poll_interval=24 * 3600.0,  # waiting for the store is no reason to rebalance
            broker_commit_livelock_soft_timeout=365 * 24 * 3600.0,  # a quiet cluster commits nothing
            stream_buffer_maxsize=1,
            stream_wait_empty=False,
        )
        names = [ports.topics.of(kind) for kind in READ]
        inputs = self.app.topic(*names, key_serializer="raw", acks=False, schema=_Unparsed())
        self.app.agent(inputs, name="windows")(self._agent)
        # A filling queue would pause its partition for a second. A full one blocks, which is enough.
        cast(Any, self.app.consumer).on_buffer_full = lambda _: None
        self.app.on_partitions_assigned.connect(self._assigned)
        self.app.task(self._take_batches)
        self.app.timer(TEND_EVERY_S)(self._timer)

    async def stop(self) -> None:
        """Finish the batch in hand, and leave the group."""
        async with self._turn:
            with suppress(TimeoutError):  # Faust never finishes stopping if the broker has gone
                await asyncio.wait_for(self.app.stop(), LEAVE_WITHIN_S)

    async def _agent(self, stream: Any) -> None:
        """Decode fetches two at a time, while the owners work on the batch before."""
        earlier = asyncio.create_task(asyncio.sleep(0))
        async for event in stream.noack().events():
            later = asyncio.create_task(self._decode(event.message, after=earlier))
            await earlier
            earlier = later

    async def _decode(self, message: Any, after: asyncio.Task[None]) -> None:
        fetch = await self._run(self._decoding, partial(self._read, message))
        await after
        if fetch:
            await self._backlog.put(fetch)

    async def _take_batches(self, _: faust.App) -> None:
        while batch := await self._backlog.batch():
            async with self._turn:
                await self._run(self._owning, partial(self._take, batch))
            del batch  # or an idle worker would hold on to it

    async def _assigned(self, *_: Any, **__: Any) -> None:
        # One fetch is in flight at a time, so one for the quiet topic would hold up the busy one for 1.5 s.
        cast(Any, self.app.consumer)._thread._consumer._fetcher._fetch_max_wait_ms = FETCH_WAIT_MS

    async def _timer(self, _: faust.App) -> None:
        async with self._turn:
            await self._run(self._owning, self._tend)

    async def _run(self, thread: Executor, work: Callable[[], T]) -> T | None:
        if self.failure:
            return None
        try:
            return await asyncio.wait_for(self._loop.run_in_executor(thread, work), STUCK_AFTER_S)
        except DeposedError:
            self._owners.clear()
        except TimeoutError:
            log.error("The stream worker has been stuck for %d seconds.", STUCK_AFTER_S)
            os._exit(1)  # nothing else ends its thread
        except Exception as error:
            # Faust would restart the agent and carry on past the batch that failed.
            self.failure = error
            self.stopping.set()
        return None

    def _read(self, message: Any) -> Fetch:
        records = message.value
        fetched = Fetched(
            self._ports.topics.kind(message.topic),
            message.partition,
            [record.offset for record in records],
            [record.timestamp for record in records],
            [record.value or b"" for record in records],
        )
        intake = self._ports.read(fetched)
        return Fetch(message.tp, intake, intake.size())

    def _take(self, batch: Sequence[Fetch]) -> None:
        for partition, owner in self._current_owners().items():
            taken: list[Intake] = []
            due = dict(owner.offsets)
            for tp, intake, _ in batch:
                kind, offsets = intake.kind, intake.offsets
                if tp.partition != partition or offsets.stop <= due[kind]:
                    continue
                if offsets.start > due[kind]:
                    if offsets.start != self._resume(kind, tp, due[kind]):
                        continue
                    owner.take(taken)
                    taken = []
                taken.append(intake.since(due[kind]))
                due[kind] = offsets.stop
                self._moved_s.pop(tp, None)
            if taken:
                self._stalled_turns = 0
                owner.take(taken, backlog=taken[-1].received_at < now_at() - BACKLOG_AFTER_MS)

    def _tend(self) -> None:
        self._stalled_turns += 1  # Faust can stop fetching, or never end a rebalance, without a word
        if self._stalled_turns * TEND_EVERY_S > GIVE_UP_AFTER_S:
            raise JobmeterError(f"The stream worker could not read Kafka for {GIVE_UP_AFTER_S} seconds.")
        if self.app.rebalancing:
            return
        owners, waiting = self._current_owners(), False
        dirty = self._ports.history.dirty()
        for partition, owner in owners.items():
            owner.tend(dirty)
            for kind in owner.behind():
                waiting = True
                tp = TP(self._ports.topics.of(kind), partition)
                if time.monotonic() > self._moved_s.setdefault(tp, time.monotonic()) + STALLED_AFTER_S:
                    del self._moved_s[tp]
                    owner.skip(kind, self._resume(kind, tp, owner.offsets[kind]))
                    owner.take([])
        if not waiting:
            self._stalled_turns = 0

    def _resume(self, kind: Kind, tp: TP, offset: int) -> int:
        """Read again from the first message at or after `offset`, and say where that is.

        Offsets are skipped by transactions and retention, which is fine, and by Faust around
        a rebalance, which is not. Only the broker can tell which it was.
        """
        offset = self._ports.broker.next_offset(kind, tp.partition, offset)
        try:
            self._on_consumer(self._generation, lambda consumer: consumer.seek(tp, offset))
        except IllegalStateError as error:  # the partition is no longer assigned
            raise DeposedError from error
        return offset

    def _current_owners(self) -> dict[int, Owner]:
        generation = self.app.consumer_generation_id
        if generation != self._generation:
            self._ports.broker.confirm_topics()
            self._generation = generation
            self._owners.clear()
        for partition in {tp.partition for tp in self.app.consumer.assignment()} - self._owners.keys():
            self._owners[partition] = Owner(
                partition, self._ports, partial(self._commit, generation, partition)
            )
        return self._owners

    def _commit(self, generation: int, partition: int, offsets: Mapping[Kind, int]) -> None:
        places = {TP(self._ports.topics.of(kind), partition): offset for kind, offset in offsets.items()}
        if not self._on_consumer(generation, lambda consumer: consumer._commit(places)):
            raise DeposedError
        if not places.keys() <= self.app.consumer.assignment():  # Faust skips others without a word
            raise DeposedError

    def _on_consumer(self, generation: int, call: Callable[[Consumer], Any]) -> Any:
        if generation != self.app.consumer_generation_id:
            raise DeposedError
        answer = asyncio.run_coroutine_threadsafe(call(cast(Consumer, self.app.consumer)), self._loop)
        try:
            return answer.result(ANSWER_WITHIN_S)
        except TimeoutError:  # Faust's consumer thread can die with the connection, and tells nobody
            raise JobmeterError("The stream worker lost Kafka. Check the broker.") from None


class _Unparsed(faust.Schema[Any, Any]):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


async def serve(ports: Ports, connection: Mapping[str, Any]) -> None:
    """Run a worker until SIGTERM or SIGINT. Any failure is raised, with its batch uncommitted."""
    with tempfile.TemporaryDirectory() as scratch:
        worker = Worker(ports, connection, scratch)
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, worker.stopping.set)
        try:
            await worker.app.start()
        except KafkaError as error:
            await worker.app.crash(error)
        await worker.app.wait(worker.stopping.wait())
        if reason := worker.app.crash_reason:
            raise JobmeterError(f"The stream worker lost Kafka: {reason!r}. Check the broker.")
        await worker.stop()
        if worker.failure:
            raise worker.failure
