"""A Prometheus that holds dcgm-exporter's readings."""

import re

from tests.producers.collectors.fakes import HttpFake


def series(metric, readings, card="GPU-0", **labels):
    """`readings` gives the value at each time."""
    values = [[at / 1000, str(value)] for at, value in readings.items()]
    return {"metric": {"__name__": f"DCGM_FI_{metric}", "UUID": card, **labels}, "values": values}


class PrometheusApi(HttpFake):
    feeds = ("samples",)

    def __init__(self, folder):
        super().__init__(folder)
        self.series = []

    def settings(self):
        return {"type": "prometheus", "url": self.server.url, "delay_seconds": 0}

    def answer(self, request):
        last_s = float(request.query["time"])
        first_s = last_s - int(re.search(r"\[(\d+)s\]$", request.query["query"])[1])
        cut = (
            one | {"values": [v for v in one["values"] if first_s < v[0] <= last_s]} for one in self.series
        )
        return {
            "status": "success",
            "data": {"resultType": "matrix", "result": [one for one in cut if one["values"]]},
        }


class PrometheusFake(PrometheusApi):
    def answer(self, request):
        self.series = [
            series(
                "DEV_GPU_UTIL",
                dict.fromkeys(range(job.started_at, (job.ended_at or self.now_at) + 1, 30_000), 50),
                f"GPU-{job.number}",
                hpc_job=str(job.number),
            )
            for job in self.jobs
            if job.started_at
        ]
        return super().answer(request)


FAKES = [PrometheusFake]
