"""The settings of a YARN source."""

from typing import Literal

from jobmeter.producers.collectors.source import HttpSource, Url


class YarnSource(HttpSource):
    type: Literal["yarn"]
    url: Url
