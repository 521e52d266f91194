"""Days, weeks and months in a time zone."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.units import DAY_MS, QUARTER_MS, SECOND_MS, Span


class Days(NamedTuple):
    """Both are included."""

    first: date
    last: date

    def span(self, timezone: str) -> Span:
        return Span(start_of(self.first, timezone), start_of(self.last + timedelta(1), timezone))

    def before(self) -> "Days":
        """As many whole months just before these, if these are whole months, or else as many days."""
        return Days(self._moved(self.first, -1), self.first - timedelta(1))

    def after(self) -> "Days":
        first = self.last + timedelta(1)
        return Days(first, self._moved(first, 1) - timedelta(1))

    def _moved(self, day: date, lengths: int) -> date:
        first, end = self.first, self.last + timedelta(1)
        if first.day != 1 or end.day != 1:
            return day + (end - first) * lengths
        months = (end.year - first.year) * 12 + end.month - first.month
        year, month = divmod(day.year * 12 + day.month - 1 + months * lengths, 12)
        return date(year, month + 1, 1)

    def __str__(self) -> str:
        if self.first == self.last:
            return f"{self.first:%A} {written(self.first)}"
        if self == around("month", self.first):
            return f"{self.first:%B %Y}"
        if self.first.replace(day=1) == self.last.replace(day=1):
            return f"{self.first.day} to {written(self.last)}"
        return f"{written(self.first)} to {written(self.last)}"


def written(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def around(period: str, day: date) -> Days:
    """The day, week or month that holds `day`. Weeks begin on Monday."""
    if period == "month":
        first = day.replace(day=1)
        return Days(first, (first + timedelta(31)).replace(day=1) - timedelta(1))
    first = day - timedelta(day.weekday() if period == "week" else 0)
    return Days(first, first + timedelta(6 if period == "week" else 0))


def last_complete(period: str, at: int, timezone: str) -> Days:
    return around(period, day_of(at, timezone)).before()


def possible(day: date, now_at: int) -> date:
    """The nearest day that is not far outside the time that can hold data."""
    return min(max(day, date(1979, 12, 31)), day_of(now_at + 366 * DAY_MS, "UTC"))


def first_days(period: str, days: Days) -> list[date]:
    """The first day of each period that `days` touch."""
    if period == "all":
        return [days.first]
    firsts = [around(period, days.first).first]
    while (last := around(period, firsts[-1]).last) < days.last:
        firsts.append(last + timedelta(1))
    return firsts


def midnight(day: date, timezone: str) -> int:
    """When `day` begins, in seconds since 1970."""
    return int(datetime.combine(day, time(), ZoneInfo(timezone)).timestamp())


def start_of(day: date, timezone: str) -> int:
    return midnight(day, timezone) * SECOND_MS


def moment(at: int, timezone: str) -> datetime:
    return datetime.fromtimestamp(at / SECOND_MS, ZoneInfo(timezone))


def day_of(at: int, timezone: str) -> date:
    return moment(at, timezone).date()


def slots(span: Span, cuts: Iterable[int]) -> dict[str, object]:
    """Query parameters that cut `span` into slots. As steps, decades of days fit in one parameter."""
    inside = {cut for cut in cuts if span.start_at < cut < span.end_at}
    starts = [at // QUARTER_MS for at in sorted({span.start_at, *inside})]
    return {"steps": [later - earlier for earlier, later in pairwise([0, *starts])], **span._asdict()}


def check_order(first: date | None, last: date | None) -> None:
    if first and last and first > last:
        raise JobmeterError(f"--from {first} is after --to {last}. Swap them.")
