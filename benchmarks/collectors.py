"""The CPU that one poll of many running jobs costs the collector: fetching, comparing and spooling.

    python benchmarks/collectors.py [JOBS]

The schedulers are the tests' stand-ins, served by another process, so that their work is not counted.
"""

import multiprocessing
import sys
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))

from jobmeter.producers.collectors.loop import relax_gc
from jobmeter.producers.collectors.poller import Poller
from jobmeter.producers.collectors.spool import Spool
from tests.producers.collectors import cases_kubernetes as kubernetes
from tests.producers.collectors import cases_nomad as nomad
from tests.producers.collectors import cases_prometheus as prometheus
from tests.producers.collectors.fakes import Job
from tests.producers.collectors.polling import T0, minute, source
from tests.producers.collectors.test_contract import FAKES

POLLS = 4
JOBS_PER_NODE = 8


def nomad_api(folder, count):
    api = nomad.NomadApi(folder)
    api.page = 2000
    jobs = [nomad.job(f"job{number}", T0) for number in range(count)]
    allocations = [
        nomad.allocation(str(uuid.uuid4()), job, T0, NodeID=f"n{number // JOBS_PER_NODE}")
        for number, job in enumerate(jobs)
    ]
    nodes = [nomad.node(f"n{number}", gpus=8) for number in range(count // JOBS_PER_NODE + 2)]
    api.lists = {"jobs": jobs, "allocations": allocations, "nodes": nodes}

    def advance(now_at):
        reading = nomad.stats(main=nomad.reading(now_at))
        api.paths = {f"client/allocation/{one['ID']}/stats": reading for one in allocations}

    return api, advance


def kubernetes_api(folder, count):
    """Each job is a Volcano job with a PodGroup and a pod. A hundredth of the pods change between polls."""
    api, pods = kubernetes.KubernetesApi(folder), []
    api.page = 500
    api.put(kubernetes.NODES, *(kubernetes.node(f"n{number}") for number in range(count // JOBS_PER_NODE)))
    for name in map("job{}".format, range(count)):
        api.put(kubernetes.VOLCANO_JOBS, job := kubernetes.vcjob(name, T0, labels={"user": "ada"}))
        api.put(kubernetes.GROUPS, kubernetes.podgroup(name, T0, owner=job))
        pods.append(kubernetes.pod(f"{name}-0", T0, T0, owner=job, group=name))
    api.put(kubernetes.PODS, *pods)

    def advance(now_at):
        api.put(kubernetes.PODS, *pods[::100])
        names = (pod["metadata"]["name"] for pod in pods)
        api.metrics = [
            kubernetes.usage(name, now_at, cpu=f"{now_at % 997 + 1009 * n}n") for n, name in enumerate(names)
        ]

    return api, advance


def prometheus_api(folder, count):
    api, readings = prometheus.PrometheusApi(folder), {minute(half / 2): 50 for half in range(40)}
    api.series = [
        prometheus.series(metric, readings, f"GPU-{number}", namespace="vision", pod=f"job{number}")
        for number in range(count)
        for metric in ("DEV_GPU_UTIL", "DEV_FB_USED")
    ]
    return api, lambda _: None


def contract_fake(name):
    def make(folder, count):
        fake = next(fake for fake in FAKES if fake.__name__.lower() == f"{name}fake")(folder)
        fake.jobs = [Job(number, T0, T0) for number in range(1, count + 1)]
        return fake, lambda now_at: setattr(fake, "now_at", now_at)

    return make


CASES = {
    "Kubernetes and Volcano, with samples": (kubernetes_api, {}),
    "Nomad, sampling 500 allocations": (nomad_api, {}),
    "Nomad, sampling every allocation": (nomad_api, {"samples_per_poll": 10**6, "interval_seconds": 300}),
    "Prometheus, a GPU for each job": (prometheus_api, {}),
    "OpenPAI": (contract_fake("openpai"), {}),
    "Slurm": (contract_fake("slurm"), {}),
    "YARN": (contract_fake("yarn"), {}),
}


def serve(case, folder, count, pipe):
    api, advance = CASES[case][0](folder, count)
    with closing(api):
        pipe.send(api.settings())
        while now_at := pipe.recv():
            pipe.send(advance(now_at))


def measure(case, count, folder, polls=POLLS):
    """CPU seconds and records, for each poll."""
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    server = context.Process(target=serve, args=(case, folder, count, theirs), daemon=True)
    server.start()
    settings = source(**pipe.recv(), **CASES[case][1], timeout_seconds=300)
    with closing(Poller(settings, folder, Spool(folder / "spool", 1024).put)) as poller:
        for number in range(polls):
            pipe.send(now_at := minute(10 + number / 2))
            pipe.recv()
            began_s = time.process_time()
            seen = poller.poll(now_at)
            took_s = time.process_time() - began_s
            yield took_s, sum(table.height for table in (seen.jobs, seen.samples) if table is not None)
    pipe.send(None)
    server.join()


if __name__ == "__main__":
    relax_gc()  # as the collectors role does
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    print(f"| {count:,} running jobs | Records | First poll, CPU s | Later polls, CPU s |")
    print("| --- | ---: | ---: | ---: |")
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            (first_s, _), *later = measure(case, count, Path(folder))
        print(
            f"| {case} | {later[-1][1]:,} | {first_s:.2f} | {median(s for s, _ in later):.2f} |", flush=True
        )
