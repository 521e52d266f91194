"""The settings of a Prometheus that scrapes dcgm-exporter."""

from typing import Annotated, Literal

from pydantic import Field

from jobmeter.producers.collectors.source import HttpSource, Url

Label = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class PrometheusSource(HttpSource):
    type: Literal["prometheus"]
    url: Url
    key_label: Label | None = None
    match: dict[Label, str] = Field(default={})
    scrape_seconds: Annotated[float, Field(ge=0.1, le=3600)] | None = None
