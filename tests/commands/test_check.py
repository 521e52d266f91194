import json
from contextlib import closing
from pathlib import Path

import pytest

from jobmeter.schemas.clock import now_at
from tests.producers.collectors.cases_kubernetes import PODS, KubernetesApi, pod

NOMAD = '[[sources]]\ntype = "nomad"\ncluster = "c"\n'
URL = 'url = "http://127.0.0.1:1"\n'
QUOTA = '[[quotas]]\ncluster = "c"\nvc = "v"\nsince = 2026-01-01\n'


def test_check_says_what_it_found_what_is_missing_and_what_failed(jobmeter, settings, monkeypatch, tmp_path):
    monkeypatch.setenv("JOBMETER_KAFKA", settings.kafka)
    monkeypatch.setenv("JOBMETER_KAFKA_OPTIONS", json.dumps(settings.kafka_options))
    monkeypatch.setenv("JOBMETER_TOPIC_PREFIX", settings.topic_prefix)
    with closing(KubernetesApi(tmp_path)) as api:
        api.metrics = None
        api.put(PODS, pod("a", now_at(), now_at()), pod("b", now_at()))
        url = f'url = "{api.server.url}"\n'
        Path("jobmeter.toml").write_text(NOMAD.replace("nomad", "kubernetes") + url + NOMAD + url)
        done = jobmeter("check")
    kafka, clickhouse, kubernetes, samples, users, nomad = done.stdout.splitlines()
    assert (kafka[:13], clickhouse[:18]) == ("ok     Kafka:", "ok     ClickHouse:")
    assert kubernetes.startswith(
        "partly c/kubernetes: 2 jobs (1 running), holding 1 GPU, 1 core and 1.0 GiB, out of 16 GPUs, 64 cores"
    )
    assert "Install metrics-server" in samples
    assert "No user is given for 2 jobs" in users
    assert nomad.startswith(f"FAILED c/nomad: {api.server.url}/v1/allocations answered 404")
    assert (done.returncode, done.stderr) == (1, "jobmeter: 1 of 4 checks failed.")


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (NOMAD, "url"),
        (NOMAD + 'url = "nomad:4646"', "https://host:port"),
        (NOMAD + 'url = "http://ada:s3cret@127.0.0.1:1"', "leave the login out"),
        (NOMAD + URL + 'token = "s3cret"', "token_env"),
        (NOMAD.replace("nomad", "mesos") + URL, "'kubernetes', 'nomad'"),
        ((NOMAD + URL) * 2, "two sources c/nomad"),
        (QUOTA, "give gpus, cpus or memory_gib"),
        ((QUOTA + "gpus = 1\n") * 2, "two quotas for c/v since 2026-01-01"),
    ],
)
def test_bad_sources_and_quotas_are_refused_with_their_cause(jobmeter, written, cause):
    Path("jobmeter.toml").write_text(written)
    done = jobmeter("check")
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert "s3cret" not in done.stderr
