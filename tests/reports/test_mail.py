import json
import time
from email.message import EmailMessage

import pytest
from pydantic import ValidationError

from jobmeter import roles
from jobmeter.reports.cost import FREE
from jobmeter.reports.mail import smtp
from jobmeter.reports.mail.schedule import Postman
from jobmeter.reports.settings import Mail
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.units import DAY_MS, HOUR_MS
from jobmeter.settings import exactly
from tests.events import at, jobs, load, run, sighting
from tests.reports.scenes import capacity, mark, noon_zone
from tests.reports.smtp import smtp_server

OPS = "ops@example.org"

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")


@pytest.fixture
def inbox(tmp_path):
    with smtp_server(tmp_path) as server:
        yield server


def collect(store, through):
    load(store, jobs(sighting("a", at("2026-03-29"), at(through))))
    mark(store, at("2026-03-29"), at(through), HOUR_MS)


def postman(store, inbox, started="2026-01-01", **changes):
    working = Postman(store, Mail(**inbox.settings | {"periods": ["day"]} | changes), FREE, at(started))

    def round_at(now):
        list(working.send_due(at(now)))
        return inbox.take()

    return round_at


def test_admins_get_every_vc_and_owners_nothing_of_the_others(store, inbox):
    day = at("2026-03-31")
    secret = run("hush-job", day, day + 2 * DAY_MS, 7, vc="hush-vc", user="hush-user", gpu_model="hush-gpu")
    load(store, jobs(run("a", day, day + 2 * DAY_MS), secret), capacity(("total", "", "2026-01-01", 99)))
    load(store, jobs(secret, cluster="hush-cluster"))
    owners = [{"vc": "vision", "to": ["ada@example.org"], "periods": ["month"]}]
    list(Postman(store, Mail(**inbox.settings, owners=owners), FREE, 0).send_due(at("2026-04-01T00:05")))

    (_, daily), _, (_, theirs) = inbox.received
    assert inbox.take() == [
        (OPS, "Usage, Tuesday 31 March 2026"),
        (OPS, "Usage, March 2026"),
        ("ada@example.org", "Usage of vision, March 2026"),
    ]
    parts = {part.get_content_type(): part.get_content() for part in theirs.walk() if not part.is_multipart()}
    assert list(parts) == ["text/plain", "text/html", "image/png", "text/csv"]
    assert "2026-03-01,c,vision,ada,1,0,0,0,24.0" in parts["text/csv"]
    for text in parts["text/plain"], parts["text/html"], parts["text/csv"]:
        assert not [word for word in ("hush", "168.0", "192.0", "capacity", "nallocated") if word in text]
    assert "hush-vc" in daily.get_body(["html"]).get_content()


def test_it_waits_for_data_then_catches_up_and_never_repeats(store, inbox):
    round_at = postman(store, inbox)
    assert round_at("2026-04-01T00:01") == []  # nothing is stored at all
    collect(store, "2026-03-31T23:00")
    assert round_at("2026-04-01T05:59") == []
    assert round_at("2026-04-01T06:00") == [(OPS, "Usage, Tuesday 31 March 2026 (incomplete)")]

    restarted = postman(store, inbox, started="2026-04-03T12:00")
    assert restarted("2026-04-03T12:01") == []  # the collector is catching up too
    collect(store, "2026-04-03T12:00")
    assert restarted("2026-04-03T12:02") == [
        (OPS, "Usage, Wednesday 1 April 2026"),
        (OPS, "Usage, Thursday 2 April 2026"),
    ]
    assert postman(store, inbox)("2026-04-03T13:00") == []


def test_a_refusal_is_retried_for_that_recipient_alone(store, inbox, caplog):
    collect(store, "2026-04-01T01:00")
    round_at = postman(store, inbox, admins=[OPS, "full@example.org"])
    inbox.refusing = {"full@example.org"}
    assert [to for to, _ in round_at("2026-04-01T01:00")] == [OPS]
    assert "451 Try again later" in caplog.text
    inbox.refusing = set()
    assert round_at("2026-04-01T01:00:30") == []
    assert [to for to, _ in round_at("2026-04-01T01:01")] == ["full@example.org"]


@pytest.mark.parametrize(
    ("server", "client", "cause"),
    [
        ({"security": "tls"}, {}, None),
        ({"security": "none"}, {"username": None, "password": None}, None),
        ({}, {"ca_file": None}, "not trusted"),
        ({"security": "tls"}, {"ca_file": None}, "not trusted"),
        ({"certified": "other.example.org"}, {}, "not trusted"),
        ({"security": "none"}, {"security": "starttls"}, "STARTTLS extension not supported"),
        ({}, {"host": "127.0..1"}, "Check mail.host"),
        ({}, {"password": "guess"}, "refused the login"),
        ({}, {"ca_file": "missing.pem"}, "no such mail.ca_file"),
    ],
)
def test_mail_goes_only_to_a_server_that_proves_itself(tmp_path, server, client, cause):
    with smtp_server(tmp_path, **server) as inbox:
        refusals = smtp.send(Mail(**inbox.settings | client), EmailMessage(), [OPS])
    assert len(inbox.received) == (cause is None)
    assert cause in refusals[OPS] if cause else not refusals


@pytest.mark.parametrize(
    "change",
    [{"admins": ["a@b.org\nBcc: c@d.org"]}, {"sender": "ops"}, {"security": "none"}, {"username": None}],
)
def test_unsafe_settings_are_refused(change):
    good = {"host": "smtp", "sender": OPS, "username": "u", "password": "open sesame"}
    assert "sesame" not in repr(Mail(**good))
    with pytest.raises(ValidationError):
        Mail(**good | change)


def test_the_command_sends_now_or_says_why_not(store, jobmeter, inbox, monkeypatch):
    assert "mail.admins" in jobmeter("mail").stderr
    monkeypatch.setenv("JOBMETER_MAIL", json.dumps(inbox.settings))
    assert jobmeter("mail", "--period", "week", "--date", "2026-04-01").stderr == f"Sent to {OPS}.\n"
    assert "No usage was recorded" in inbox.received[0][1].get_body(["plain"]).get_content()
    assert "Wrote look.eml" in jobmeter("mail", "--output", "look.eml").stderr
    assert len(inbox.received) == 1
    inbox.refusing = {OPS}
    assert "451" in jobmeter("mail").stderr


def test_the_role_sends_yesterdays_summary(store, store_settings, inbox):
    load(store, jobs(run("a", now_at() - 2 * DAY_MS, now_at())))
    mark(store, now_at() - HOUR_MS, now_at())
    rates = [{"since": "2020-01-01", "gpu_hour": 0.1}]
    settings = exactly(
        clickhouse=store_settings.clickhouse,
        mail=inbox.settings | {"periods": ["day"]},
        rates=rates,
        timezone=noon_zone(),
    )
    assert ("mail" in roles.wanted(settings), "mail" in roles.wanted(store_settings)) == (True, False)
    role = roles.spawn("mail", settings)
    try:
        deadline_s = time.monotonic() + 60
        while not inbox.received and role.exit_code() is None and time.monotonic() < deadline_s:
            time.sleep(0.05)
    finally:
        role.close()
    [(_, message)] = inbox.received
    assert " 2.40" in message.get_body(["plain"]).get_content()
