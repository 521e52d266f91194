"""Days, weeks and months in a time zone."""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo


def first_day(period: str, day: date) -> date:
    """The first day of the day, week or month that holds `day`. Weeks begin on Monday."""
    return day - timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[period])


def first_days(period: str, first: date, last: date) -> list[date]:
    """The first day of each period that the days from `first` to `last` touch."""
    if period == "all":
        return [first]
    return sorted({first_day(period, first + timedelta(days)) for days in range((last - first).days + 1)})


def midnight(day: date, timezone: str) -> int:
    """When `day` begins, in seconds since 1970."""
    return int(datetime.combine(day, time(), ZoneInfo(timezone)).timestamp())


def day_of(second: int, timezone: str) -> date:
    return datetime.fromtimestamp(second, ZoneInfo(timezone)).date()
