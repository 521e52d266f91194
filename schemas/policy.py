"""The settings that decide figures. They are stored with the data, so that every process applies the same."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from jobmeter.schemas.section import Section
from jobmeter.schemas.units import DAY_MS, floor_to

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_FIELDS = ("vc", "user", "queue", "namespace", "account", "name")

Days = Annotated[int, Field(ge=1, le=36_600)]


class Rule(Section):
    """Sets a job's VC or user, where each field in `when` matches its pattern."""

    cluster: str | None = None
    when: dict[str, str] = Field(default_factory=dict)
    vc: str | None = None
    user: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.vc or self.user):
            raise ValueError("a rule must set vc or user")
        for name in *self.when, *PLACEHOLDER.findall(f"{self.vc} {self.user}"):
            if name not in _FIELDS and not name.startswith("labels."):
                raise ValueError(f"{name!r} is not a field; use {', '.join(_FIELDS)} or labels.NAME")
        return self


class Retention(Section):
    """Days to keep each tier. None is for ever."""

    minute_windows_days: Days = 30
    samples_days: Days = 90
    sample_summaries_days: Days | None = None
    jobs_days: Days | None = None
    quarter_windows_days: Days | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.samples_days <= self.minute_windows_days:
            raise ValueError(
                "samples_days must exceed minute_windows_days, as minutes are made from raw samples"
            )
        return self

    def shortened_by(self, other: "Retention") -> list[str]:
        return [name for name, days in other if days and days < (getattr(self, name) or days + 1)]


class Policy(Section):
    rules: tuple[Rule, ...] = ()
    retention: Retention = Retention()
    frozen_before_at: int = 0
    """Earlier windows are never recomputed, because what they were made from has been deleted."""

    def rules_for(self, cluster: str) -> list[Rule]:
        return [rule for rule in self.rules if rule.cluster in (None, cluster)]

    def minutes_from(self, now_at: int) -> int:
        """Older time gets quarter-hour windows only."""
        return floor_to(now_at, DAY_MS) - self.retention.minute_windows_days * DAY_MS
