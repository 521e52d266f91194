"""The `[page]` table."""

from typing import Annotated

from pydantic import BaseModel, Field

from jobmeter.schemas.section import Section


class Page(Section):
    enabled: bool = True
    host: Annotated[str, Field(pattern=r"^[A-Za-z0-9.:-]+$")] = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    token: Annotated[str, Field(pattern=r"^[A-Za-z0-9._~-]{16,256}$")] | None = Field(
        default=None, repr=False
    )


class PageSettings(BaseModel):
    page: Page = Page()
