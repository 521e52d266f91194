"""The settings of a Slurm source."""

from typing import Literal

from jobmeter.producers.collectors.source import Source


class SlurmSource(Source):
    type: Literal["slurm"]
