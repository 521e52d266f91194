import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from confluent_kafka import TopicPartition

from jobmeter import roles
from jobmeter.reports.alerts.conditions import Watch
from jobmeter.reports.alerts.dispatch import Dispatcher
from jobmeter.reports.settings import Alerts, Mail
from jobmeter.schemas import codec
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.frames import ALERTS
from jobmeter.schemas.units import HOUR_MS, MINUTE_MS, floor_to
from jobmeter.settings import exactly
from tests.events import gpu_sample, jobs, load, run, samples, sighting
from tests.reports.scenes import capacity, mark
from tests.reports.smtp import smtp_server

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")

T = floor_to(now_at(), HOUR_MS) - 12 * HOUR_MS  # minutes are kept for recent time only
QUOTA = capacity(("quota", "vision", "2020-01-01", 4))
LOAD = {"load": {"above_percent": 75, "minutes": 30}}


def minute(number):
    return T + number * MINUTE_MS


def look(store, alerts, now, mail=None, started=-60):
    """One round of a role that has just been restarted. Returns what went to the topic."""
    sent = []
    dispatcher = Dispatcher(store, Alerts(**alerts), mail, sent.extend)
    list(dispatcher.send_due(Watch(store, 2 * MINUTE_MS, minute(started), minute(now))))
    return codec.decode(ALERTS, [message.value for message in sent])[0].to_dicts()


def test_load_fires_once_an_episode_and_never_for_a_backfill(store):
    steady = run("steady", minute(0), minute(300), 3)
    load(store, jobs(steady, run("a", minute(10), minute(100)), run("b", minute(101), minute(200))), QUOTA)
    assert look(store, LOAD, 60) == []  # no collector is live
    mark(store, minute(0), minute(600))
    assert look(store, LOAD, 39) == []
    [first] = look(store, LOAD, 40)
    assert first["text"] == "VC vision on c has held over 75% of its quota for 30m 00s, and now holds 100%."
    assert look(store, LOAD, 90) == look(store, LOAD, 120) == []
    assert [alert["since"] for alert in look(store, LOAD, 140)] == [minute(101)]

    load(store, jobs(run("history", minute(300), minute(400), 9)))
    assert look(store, LOAD, 590) == []


def test_idle_gpus_are_told_to_the_jobs_owner(store, tmp_path):
    running = [
        sighting(name, minute(0), minute(300), user=name)
        for name in ("ada", "busy", "unsampled", "x@evil.org")
    ]
    stretches = [
        gpu_sample("ada", minute(start), minute(end), used)
        for start, end, used in ((0, 90, 0), (90, 120, 900), (120, 300, 0))
    ]
    others = (
        gpu_sample("busy", minute(0), minute(300), 60),
        gpu_sample("x@evil.org", minute(0), minute(300), 0),
    )
    load(store, jobs(*running), samples(*stretches, *others))
    mark(store, minute(0), minute(300))
    idle = {"idle": {"minutes": 60}}
    with smtp_server(tmp_path) as inbox:
        mail = Mail(
            **inbox.settings, user_domain="example.org", owners=[{"vc": "vision", "to": ["lead@example.org"]}]
        )
        assert look(store, idle, 45, mail) == []
        look(store, idle, 60, mail)
        assert sorted(inbox.take()) == [
            ("ada@example.org", "Job ada of ada on c has left its GPUs idle for 1h 00m"),
            ("lead@example.org", "Job x@evil.org of x@evil.org on c has left its GPUs idle for 1h 00m"),
        ]
        assert look(store, idle, 90, mail) == look(store, idle, 150, mail) == []
        assert [(alert["job_id"], alert["since"]) for alert in look(store, idle, 180, mail)] == [
            ("ada", minute(120))
        ]


def test_a_silent_collector_reaches_the_webhook_after_a_refusal(store, caplog):
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(503 if len(posts) == 1 else 204)
            self.end_headers()

    for topic in "jobs", "samples":
        mark(store, minute(0), minute(10), source="<!all>", topic=topic)
    mark(store, minute(-9000), minute(-8000), source="long gone", cluster="other")
    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, args=(0.02,), daemon=True).start()
        silence = {"silence": {"minutes": 15}, "webhook": f"http://127.0.0.1:{hook.server_port}/token"}
        assert look(store, silence, 25) == look(store, silence, 26, started=25) == []
        assert [alert["source"] for alert in look(store, silence, 26)] == ["<!all>"]
        assert look(store, silence, 27) == look(store, silence, 28) == []
        hook.shutdown()
    assert [post["text"] for post in posts] == [
        "Collector &lt;!all&gt; on c has been silent for 16m 00s."
    ] * 2
    assert ("503" in caplog.text, "token" in caplog.text) == (True, False)

    mark(store, minute(40), minute(50), source="<!all>")
    assert [alert["since"] for alert in look(store, {"silence": {"minutes": 15}}, 70)] == [minute(50)]


def test_the_role_is_off_by_default_and_publishes_to_the_topic(store, settings, kafka):
    load(store, jobs(sighting("a", now_at() - HOUR_MS, now_at(), 4)), QUOTA)
    mark(store, now_at() - HOUR_MS, now_at())
    assert "alerts" not in roles.wanted(settings)
    role = roles.spawn("alerts", exactly(**settings.model_dump(exclude_unset=True), alerts=LOAD))
    try:
        with closing(kafka.reader()) as reader:
            reader.assign([TopicPartition(kafka.topics.of(ALERTS), 0, 0)])
            message = reader.poll(60)
    finally:
        role.close()
    [alert] = codec.decode(ALERTS, [message.value()])[0].to_dicts()
    assert (alert["kind"], alert["vc"], alert["id"].encode()) == ("load", "vision", message.key())
