"""What an address asks for. All of the page's state is in the address, so every view can be shared."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, Self
from urllib.parse import urlencode

from jobmeter.reports import periods, usage
from jobmeter.reports.cost import Prices
from jobmeter.reports.periods import Days
from jobmeter.schemas.errors import JobmeterError
from jobmeter.sinks.store import Store

PERIODS = {
    "today": "Today",
    "yesterday": "Yesterday",
    "week": "This week",
    "month": "This month",
    "last-month": "Last month",
    "all": "Everything",
}
TIME_KEYS = ("period", "from", "to")
KEYS = (*usage.OWNER, *TIME_KEYS, "search", "id", "allocation")


@dataclass(frozen=True)
class Place:
    path: str
    query: Mapping[str, str]
    period: str | None
    days: Days
    request: usage.Request

    @classmethod
    def of(
        cls, store: Store, path: str, given: Mapping[str, str], prices: Prices, zone: str, at: int
    ) -> Self:
        query = {key: given[key] for key in KEYS if given.get(key)}
        cluster, vc, user = (query.get(key) for key in usage.OWNER)
        today = periods.day_of(at, zone)
        stored = usage.stored_days(store, usage.Request(timezone=zone, cluster=cluster)) or Days(today, today)
        if "from" in query or "to" in query:
            period = None
            first, last = (_day(query[key], at) if key in query else None for key in ("from", "to"))
            first = first or min(stored.first, last or today)
            days = Days(first, last or max(first, stored.last))
            if days.first > days.last:
                raise JobmeterError(f"{days.first} is after {days.last}. Swap them.")
        else:
            period = query.get("period", "today" if stored.last >= today else "all")
            days = _named(period, today, stored)
        step = "day" if (days.last - days.first).days < 62 else "month"
        by = ("vc", "user") if vc or user else ("vc",)
        request = usage.Request(step, by, *days, zone, cluster, vc, user, prices=prices)
        return cls(path, query, period, days, request)

    def to(self, path: str, **changes: object) -> str:
        """An address with this one's owner and period, but for `changes`. None removes a key."""
        kept = {key: value for key, value in self.query.items() if key in (*usage.OWNER, *TIME_KEYS)}
        query = {key: value for key, value in (kept | changes).items() if value is not None}
        return f"{path}?{urlencode(query)}" if query else path

    def during(self, when: str | Days) -> str:
        """This view in another period."""
        keys = (when, None, None) if isinstance(when, str) else (None, *when)
        return self.to(self.path, search=self.query.get("search"), **dict(zip(TIME_KEYS, keys, strict=True)))

    def link(self, column: str, row: Mapping[str, Any]) -> str | None:
        """Where a table's cell leads."""
        cluster = row.get("cluster", self.request.cluster)
        if column == "job_id":
            return self.to("/job", cluster=cluster, vc=None, user=None, id=row["job_id"])
        if column not in usage.OWNER:
            return None
        within = usage.OWNER[: usage.OWNER.index(column) + 1]
        owner = {key: row.get(key, self.query.get(key)) if key in within else None for key in usage.OWNER}
        return self.to("/", **owner)


def _day(text: str, at: int) -> date:
    try:
        return periods.possible(date.fromisoformat(text), at)
    except ValueError:
        raise JobmeterError(f"{text!r} is not a day. Write it as YYYY-MM-DD.") from None


def _named(period: str, today: date, stored: Days) -> Days:
    match period:
        case "today":
            return Days(today, today)
        case "yesterday":
            return Days(today, today).before()
        case "week" | "month":
            return periods.around(period, today)
        case "last-month":
            return periods.around("month", today).before()
        case "all":
            return stored
    raise JobmeterError(f"There is no period {period!r}. Choose from {', '.join(PERIODS)}.")
