"""The settings of a OpenPAI source."""

from typing import Literal

from jobmeter.producers.collectors.source import HttpSource, Url


class OpenpaiSource(HttpSource):
    type: Literal["openpai"]
    url: Url
