"""The `[page]` table."""

from ipaddress import ip_address
from typing import Annotated, Self

from pydantic import Field, model_validator

from jobmeter.schemas.section import Section


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class Page(Section):
    enabled: bool = True
    host: Annotated[str, Field(pattern=r"^[A-Za-z0-9.:-]+$")] = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    token: str | None = Field(default=None, repr=False, min_length=16, pattern=r"^[A-Za-z0-9._~-]+$")

    @model_validator(mode="after")
    def _other_addresses_need_a_token(self) -> Self:
        if not self.token and not is_loopback(self.host):
            raise ValueError(f"set page.token, or JOBMETER_PAGE__TOKEN, to listen on {self.host}")
        return self


class PageSettings(Section):
    """Top-level keys of `jobmeter.toml`."""

    page: Page = Page()
