"""Storing each episode once, then telling the topic, the webhook and people."""

import html
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx
import polars as pl

from jobmeter.reports.alerts.conditions import Episode, Subject, Watch
from jobmeter.reports.deliveries import Deliveries, Refusals
from jobmeter.reports.mail import smtp
from jobmeter.reports.mail.message import digest, envelope
from jobmeter.reports.queries import ask
from jobmeter.reports.settings import Alerts, Mail, check_address
from jobmeter.schemas import codec
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import ALERTS
from jobmeter.schemas.text import printable
from jobmeter.schemas.topics import Message, Publish
from jobmeter.schemas.units import DAY_MS, MINUTE_MS, UNASSIGNED
from jobmeter.sinks.store import Store

GIVE_UP_AFTER_MS = DAY_MS
TIMEOUT_S = 15

_SERIES, _TOPIC, _WEBHOOK = "alerts", "the topic", "the webhook"

Alert = dict[str, Any]


class Dispatcher:
    def __init__(self, store: Store, alerts: Alerts, mail: Mail | None, publish: Publish) -> None:
        self._store, self._alerts, self._mail, self._publish = store, alerts, mail, publish
        self._deliveries = Deliveries(store)

    def send_due(self, watch: Watch) -> Iterator[None]:
        """Yields after each alert, where it is safe to stop."""
        now_at = watch.now_at
        known = ask(self._store, "alerts", start_at=now_at - GIVE_UP_AFTER_MS).to_dicts()
        last_since = {Subject(*(alert[name] for name in Subject._fields)): alert["since"] for alert in known}
        raised = [
            _alert(episode, now_at)
            for episode in watch.episodes(self._alerts)
            if self._is_new(episode, last_since.get(episode.subject))
        ]
        self._store.insert("alerts", pl.DataFrame(raised))
        made = self._deliveries.made([_SERIES])
        for alert in known + raised:
            owed = [to for to in self._recipients(alert) if (_SERIES, to, alert["id"]) not in made]
            fresh = alert["raised_at"] >= now_at - GIVE_UP_AFTER_MS
            if owed and fresh and not self._deliveries.is_resting(_SERIES, alert["id"], now_at):
                self._deliveries.record(_SERIES, alert["id"], owed, self._send(alert, owed), now_at)
                yield

    def _is_new(self, episode: Episode, last_since: int | None) -> bool:
        """The last episode lasted its duration at least, so a start that late data has nudged is still it."""
        lasting_ms: int = getattr(self._alerts, episode.subject.kind).minutes * MINUTE_MS
        return last_since is None or (episode.is_whole and episode.since >= last_since + lasting_ms)

    def _recipients(self, alert: Alert) -> list[str]:
        people = _people(self._mail, alert) if self._mail else []
        return [_TOPIC, *([_WEBHOOK] if self._alerts.webhook else []), *dict.fromkeys(people)]

    def _send(self, alert: Alert, owed: list[str]) -> Refusals:
        refusals: dict[str, str] = {}
        if _TOPIC in owed:
            try:
                self._publish([Message(ALERTS, alert["id"], codec.encode(ALERTS, pl.DataFrame([alert]))[0])])
            except JobmeterError as error:
                refusals[_TOPIC] = str(error)
        if _WEBHOOK in owed and self._alerts.webhook:
            refusals |= _post(self._alerts.webhook, alert)
        if self._mail and (people := [to for to in owed if to not in (_TOPIC, _WEBHOOK)]):
            message = envelope(self._mail, people, alert["text"].removesuffix("."), alert["id"])
            message.set_content(alert["text"])
            refusals |= smtp.send(self._mail, message, people)
        return refusals


def _alert(episode: Episode, now_at: int) -> Alert:
    return {
        "id": digest(json.dumps([episode.subject, episode.since])),
        **episode.subject._asdict(),
        "user": episode.user,
        "since": episode.since,
        "raised_at": now_at,
        "text": printable(episode.text),
    }


def _people(mail: Mail, alert: Alert) -> list[str]:
    """Whoever can act on it: the job's owner, or else the VC's owners, or else the admins."""
    if address := _address(mail, alert["user"]):
        return [address]
    theirs = (one for one in mail.owners if one.vc == alert["vc"] and one.cluster in (None, alert["cluster"]))
    return [to for owners in theirs for to in owners.to] or mail.admins


def _address(mail: Mail, user: str) -> str | None:
    """A job can claim any user, so a name that is not a plain mailbox in our domain gets no mail."""
    if user not in mail.users and mail.user_domain and user != UNASSIGNED and not {*user} & {*'%!"@()'}:
        with suppress(ValueError):
            return check_address(f"{user}@{mail.user_domain}")
    return mail.users.get(user)


def _post(url: str, alert: Alert) -> Refusals:
    """The address is a secret, so no reason names it. Chat services read `<...>` in `text` as markup."""
    try:
        answer = httpx.post(
            url, json=alert | {"text": html.escape(alert["text"], quote=False)}, timeout=TIMEOUT_S
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return {_WEBHOOK: f"{type(error).__name__}. Check alerts.webhook."}
    return {} if answer.is_success else {_WEBHOOK: f"It answered {answer.status_code}."}
