import pytest

from jobmeter.producers.collectors import poller
from jobmeter.producers.collectors.collector import Seen
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import CAPACITY, JOBS
from tests.events import run, sighting
from tests.producers.collectors.polling import T0, held, minute, pick


class Scripted:
    """Sees whatever `seen` is, or raises it."""

    def poll(self, now_at, cursor):
        self.cursor = cursor
        if isinstance(self.seen, Exception):
            raise self.seen
        return self.seen

    def close(self):
        pass


@pytest.fixture
def script(monkeypatch):
    scripted = Scripted()
    monkeypatch.setattr(poller, "open_collector", lambda _: scripted)
    return scripted


@pytest.fixture
def new(polling, script):
    return lambda: polling(type="slurm")


@pytest.fixture
def show(script):
    def show(seen, minutes, *records):
        script.seen = Seen(JOBS.records(record | {"observed_at": minute(minutes)} for record in records))
        return seen.poll(minute(minutes))

    return show


def running(gpus=1, **fields):
    return sighting("j", T0, T0, gpus) | fields


def test_a_resize_counts_from_when_it_was_seen_even_across_restarts(new, show):
    seen = new()
    for minutes, gpus in (1, 1), (2, 4), (3, 4), (4, 1), (6, 1):
        show(seen, minutes, running(gpus))
        seen.restart()
    assert held(seen)[0] == 2 * 1 + 2 * 4 + 2 * 1


def test_a_queue_move_splits_the_bill(new, show):
    show(seen := new(), 1, running())
    show(seen, 2, running(vc="speech"))
    show(seen, 5, running(vc="speech"))
    assert [pick(row, "vc", "end_at") for row in seen.tenures] == [
        ("vision", minute(2)),
        ("speech", minute(5)),
    ]


def test_a_collector_that_starts_late_does_not_undo_a_resize(new, show):
    show(first := new(), 1, running(1))
    show(first, 10, running(4))
    show(second := new(), 15, running(4))
    assert held(first, second)[0] == 10 * 1 + 5 * 4


def test_what_was_asked_for_while_waiting_is_not_billed(new, show):
    show(seen := new(), 0, running(8, started_at=None))
    show(seen, 3, running(1, started_at=minute(1)))
    assert held(seen)[0] == 2


def test_a_returning_collectors_guess_does_not_beat_anothers_sighting(new, show):
    show(first := new(), 1, running())
    show(second := new(), 50, running())
    show(second, 51)
    show(first, 60)
    assert held(first, second)[0] == 50


def test_a_job_that_reappears_has_not_ended(new, show):
    show(seen := new(), 1, running())
    show(seen, 2)
    show(seen, 3, running())
    assert (held(seen)[0], seen.jobs[0]["finished_at"]) == (3, None)


def test_a_lost_allocation_does_not_end_its_job(new, show):
    show(seen := new(), 1, running(), running(allocation_id="j.2"))
    show(seen, 3, running())
    assert (held(seen)[0], seen.jobs[0]["finished_at"]) == (4, None)
    assert [row["estimated"] for row in seen.tenures] == [False, True]


def test_a_waiting_job_that_vanishes_stops_waiting(new, show):
    show(seen := new(), 1, running(started_at=None))
    show(seen, 2)
    assert pick(seen.jobs[0], "vc", "finished_at", "estimated") == ("vision", minute(1), True)


def test_an_ended_record_is_sent_again_only_if_it_changes(new, show):
    seen = new()
    for minutes, outcome in (2, "succeeded"), (3, "succeeded"), (4, "failed"):
        show(seen, minutes, run("j", T0, minute(1), outcome=outcome))
    show(seen, 5)
    assert [poll.records.height for poll in seen.polls] == [1, 0, 1, 0]


def test_a_record_past_a_limit_is_named_and_sent_on_to_be_rejected(new, show):
    notes = show(seen := new(), 1, running(-1)).notes
    assert "gpu_milli is negative" in notes[0]
    assert seen.records(JOBS).height == 1


def test_capacity_that_has_gone_is_taken_back(new, script):
    seen = new()
    rows = [{"kind": "total", "gpu_model": "T4"}, {"kind": "quota", "vc": "vision"}]
    for minutes in 0, 1, 2:
        times = {"since": minute(minutes), "observed_at": minute(minutes), "gpu_milli": 4000}
        script.seen = Seen(capacity=CAPACITY.records(row | times for row in rows if not minutes))
        seen.poll(minute(minutes))
    assert seen.latest(CAPACITY).sort("kind").select("kind", "since", "gpu_milli").rows() == [
        ("quota", minute(1), None),
        ("total", minute(1), 0),
    ]


def test_the_cursor_survives_failures_and_restarts(new, script):
    seen, script.seen = new(), Seen(JOBS.empty(), cursor={"at": 7})
    seen.poll(T0)
    script.seen = KeyError("apps")
    with pytest.raises(JobmeterError, match="not what this type of source gives"):
        seen.poll(T0)
    seen.restart()
    script.seen = Seen(JOBS.empty())
    seen.poll(T0)
    assert script.cursor == {"at": 7}


def test_a_damaged_memory_is_set_aside(new, show, tmp_path, caplog):
    show(seen := new(), 1, running())
    [file] = tmp_path.glob("collector0/*.arrow")
    file.write_bytes(file.read_bytes()[:300])
    seen.restart()
    show(seen, 2, running())
    assert held(seen)[0] == 2
    assert "is damaged" in caplog.text
