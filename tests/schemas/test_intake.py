import gc
import io
import random
import weakref

import fastavro
import pytest

from jobmeter.producers.simulator import Simulator
from jobmeter.schemas import codec, limits
from jobmeter.schemas.frames import CAPACITY, INPUTS, JOBS, SAMPLES, Poll
from jobmeter.schemas.intake import take_in
from jobmeter.schemas.topics import Fetched, partition_of
from jobmeter.schemas.units import DAY_MS, HOUR_MS, Span
from tests.events import at, gpu_sample, jobs, run, samples

T = at("2026-05-01")
[GOOD] = codec.encode_poll(jobs(run("good", T, T + 1)))


def intake(*values, kind=JOBS, partition=0, partitions=1):
    return take_in(
        Fetched(kind, partition, range(len(values)), [T + DAY_MS] * len(values), values), "t", partitions
    )


def test_messages_are_freed_without_waiting_for_the_garbage_collector():
    class Values(list):
        pass

    values = Values([GOOD, b"damaged", GOOD])
    watched = weakref.ref(values)
    gc.disable()
    try:
        take_in(Fetched(JOBS, 0, range(3), [T + DAY_MS] * 3, values), "t", 1)
        del values
        assert watched() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", INPUTS, ids=lambda kind: kind.name)
def test_codec_agrees_with_fastavro_byte_for_byte(kind):
    poll = [poll for poll in Simulator(Span(T, T + HOUR_MS), gpus=16).polls() if poll.kind == kind][-1]
    frame = vars(poll) | {"records": poll.records.to_dicts()}
    assert frame["records"]
    body = io.BytesIO()
    fastavro.schemaless_writer(body, kind.avro, frame)
    assert codec.encode_poll(poll) == [kind.header + body.getvalue()]
    assert (
        intake(kind.header + body.getvalue(), kind=kind)
        .records.select(kind.columns.names())
        .equals(poll.records)
    )


def test_large_poll_is_split_and_only_its_last_frame_carries_the_mark():
    poll = samples(*(gpu_sample(f"job-{n}", T, T + 1, n) for n in range(20_000)), complete_through=T)
    taken = intake(*codec.encode_poll(poll), kind=SAMPLES)
    assert taken.frames.height > 1
    assert taken.frames["complete_through"].to_list() == [None] * (taken.frames.height - 1) + [T]
    assert taken.records.select(SAMPLES.columns.names()).equals(poll.records)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"", "single-object encoding"),
        (b'{"job_id": 1}', "single-object encoding"),
        (SAMPLES.header + GOOD[10:], "unknown schema"),
        (GOOD[:-1], "damaged"),
        (GOOD[:40], "damaged"),
        (GOOD + b"\0", "damaged"),
        (GOOD + GOOD, "damaged"),
        (GOOD.replace(b"good", b"g\xff\xfed"), "damaged"),
        (codec.encode_poll(jobs(cluster=""))[0], "cluster is empty"),
        (codec.encode_poll(jobs(complete_through=at("2099-01-01")))[0], "in the future"),
    ],
)
def test_bad_message_is_rejected_whole_and_its_neighbours_count(value, reason):
    taken = intake(GOOD, value, GOOD)
    assert taken.records["offset"].to_list() == [0, 2]
    [rejection] = taken.rejections.to_dicts()
    assert (rejection["offset"], rejection["value"]) == (1, value)
    assert reason in rejection["reason"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"ended_at": T - 1}, "ends before it starts"),
        ({"gpu_milli": -1}, "gpu_milli is negative"),
        ({"memory_mib": -(2**63)}, "memory_mib is negative"),  # what NaN becomes as an integer
        ({"cpu_milli": 2**40}, "cpu_milli is above"),
        ({"started_at": 0}, "before 1980"),
        ({"ended_at": at("2099-01-01")}, "in the future"),
        ({"submitted_at": at("1999-01-01")}, "ten years"),
        ({"user": "x" * 2000}, "user is longer"),
        ({"labels": ["a=" + "x" * 2000]}, "label is longer"),
        ({"job_id": ""}, "job_id is empty"),
    ],
)
def test_bad_record_is_rejected_alone_in_a_frame_that_can_be_sent_again(fault, reason):
    bad = run("bad", T, T + 1) | fault
    taken = intake(*codec.encode_poll(jobs(run("before", T, T + 1), bad, run("after", T, T + 1))))
    assert taken.records["job_id"].to_list() == ["before", "after"]
    assert reason in taken.rejections["reason"].item()
    assert [taken.rejections["value"].item()] == codec.encode_poll(jobs(bad))


def test_frame_with_too_many_records_is_refused(monkeypatch):
    monkeypatch.setattr(codec, "FRAME_BYTES", 2**30)
    quota = CAPACITY.records([{"kind": "total", "since": T, "observed_at": T}])
    many = quota.sample(limits.MAX_FRAME_RECORDS + 1, with_replacement=True)
    [value] = codec.encode_poll(Poll(CAPACITY, "c", "s", many))
    assert "more than 100000 records" in intake(value, kind=CAPACITY).rejections["reason"].item()


def test_message_on_another_partition_is_handed_on_and_not_counted():
    taken = intake(GOOD, partition=1 - partition_of("c", 2), partitions=2)
    assert taken.records.is_empty()
    assert taken.misrouted == [(JOBS, "c", GOOD)]


def test_damage_anywhere_is_a_rejection_or_a_record_and_never_a_crash():
    rng = random.Random(7)
    values = []
    for _ in range(1500):
        value, place = bytearray(GOOD), rng.randrange(len(GOOD))
        value[place : place + rng.randint(0, 3)] = rng.choice(
            [rng.randbytes(2), b"\xfe" + b"\xff" * 7 + b"\x7f"]
        )
        values.append(bytes(value))
    taken = intake(*values)
    assert {*taken.frames["offset"], *taken.rejections["offset"]} == set(range(len(values)))
