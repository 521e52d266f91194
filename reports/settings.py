"""The settings that shape reports, mail and alerts."""

from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from jobmeter.schemas.section import Section

RATE_DECIMALS = 8

Price = Annotated[Decimal, Field(ge=0, le=10**6, decimal_places=RATE_DECIMALS)]
Minutes = Annotated[int, Field(ge=1, le=7 * 24 * 60)]
Periods = list[Literal["day", "week", "month"]]


def check_address(text: str) -> str:
    from email.errors import HeaderParseError
    from email.headerregistry import Address

    try:
        if text.isascii():
            return Address(addr_spec=text).addr_spec
    except (ValueError, IndexError, AttributeError, HeaderParseError):
        pass
    raise ValueError("write one plain address, such as ops@example.org")


Mailbox = Annotated[str, AfterValidator(check_address)]


class Rate(Section):
    """Prices for an hour of what is held. They replace the cluster's earlier ones whole."""

    since: Annotated[date, Field(ge=date(1970, 1, 2), lt=date(2100, 1, 1))]
    cluster: str | None = None
    gpu_hour: Price | None = None
    gpu_models: dict[str, Price] = Field(default={})
    cpu_hour: Price = Decimal(0)
    memory_gib_hour: Price = Decimal(0)


def _distinct(rates: list[Rate]) -> list[Rate]:
    if len({(rate.since, rate.cluster) for rate in rates}) < len(rates):
        raise ValueError("two rates have the same since and cluster; merge them")
    return rates


class Owners(Section):
    vc: str
    cluster: str | None = None
    to: Annotated[list[Mailbox], Field(min_length=1)]
    periods: Periods | None = None


class Mail(Section):
    host: Annotated[str, Field(pattern=r"^[\w.:-]+$")]
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    security: Literal["starttls", "tls", "none"] = "starttls"
    ca_file: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] | None = None
    username: str | None = None
    password: str | None = Field(default=None, repr=False)
    sender: Mailbox
    admins: list[Mailbox] = Field(default=[])
    owners: list[Owners] = Field(default=[])
    periods: Periods = Field(default=["day", "week", "month"])
    top: Annotated[int, Field(ge=1, le=100)] = 10
    users: dict[str, Mailbox] = Field(default={})
    user_domain: Annotated[str, Field(pattern=r"^[A-Za-z0-9.-]+$")] | None = None

    @model_validator(mode="after")
    def _login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both a username and a password (JOBMETER_MAIL__PASSWORD), or neither")
        if self.password and self.security == "none":
            raise ValueError('a password is never sent without TLS; set security to "starttls" or "tls"')
        if not f"{self.username}{self.password}".isascii():
            raise ValueError("the username and the password must be ASCII")
        return self


class Lasting(Section):
    minutes: Minutes


class Load(Lasting):
    above_percent: Annotated[float, Field(gt=0, le=1000)]


class Alerts(Section):
    load: Load | None = None
    idle: Lasting | None = None
    silence: Lasting | None = None
    webhook: Annotated[str, Field(pattern=r"^https?://[^\s/]+\S*$")] | None = Field(default=None, repr=False)


class ReportSettings(Section):
    """Top-level keys of `jobmeter.toml`."""

    currency: Annotated[str, Field(pattern=r"^\S{1,8}$")] = "USD"
    rates: Annotated[list[Rate], AfterValidator(_distinct)] = Field(default=[])
    mail: Mail | None = None
    alerts: Alerts = Alerts()
