"""The whole of docker-compose.yml, in a project of its own. These skip without a Docker engine."""

import shutil
import subprocess
import uuid
from pathlib import Path

import httpx
import pytest
from tenacity import Retrying, stop_after_delay, wait_fixed
from testcontainers.compose import DockerCompose

from jobmeter.embedded.kafka import free_port
from jobmeter.pipeline import open_pipeline
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.units import DAY_MS, HOUR_MS
from jobmeter.settings import exactly
from tests.events import gpu_sample, jobs, run, samples
from tests.grafana.plugin import BOARDS, fill, queries

ROOT = Path(__file__).parents[2]
NOW = now_at()

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """The variables of a running stack, which has taken in a recent job and a late one."""
    if not shutil.which("docker") or subprocess.run(["docker", "info"], capture_output=True).returncode:
        pytest.skip("no Docker engine is running")
    folder = tmp_path_factory.mktemp("stack")
    subprocess.run(ROOT / "docker" / "make-env", cwd=folder, check=True)
    env = dict(line.split("=") for line in (folder / ".env").read_text().splitlines())
    env |= {f"{name}_PORT": str(free_port()) for name in ("KAFKA", "CLICKHOUSE", "GRAFANA", "PAGE")}
    env |= {
        "COMPOSE_PROJECT_NAME": f"test{uuid.uuid4().hex[:8]}",
        "JOBMETER_CONFIG": "./docker/jobmeter.toml",
    }
    settings = exactly(
        data_dir=folder,
        kafka=f"127.0.0.1:{env['KAFKA_PORT']}",
        kafka_options={
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "jobmeter",
        },
        kafka_password=env["KAFKA_PASSWORD"],
        clickhouse=f"http://jobmeter@127.0.0.1:{env['CLICKHOUSE_PORT']}/jobmeter",
        clickhouse_password=env["CLICKHOUSE_PASSWORD"],
    )
    with pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)  # these outrank a developer's own .env
        with DockerCompose(ROOT, build=True), open_pipeline(settings, []) as pipeline:
            late = run("b", NOW - 90 * DAY_MS, NOW - 90 * DAY_MS + HOUR_MS, 3)
            use = samples(gpu_sample("a", NOW - HOUR_MS, NOW, 500))
            pipeline.kafka.publisher().send([jobs(run("a", NOW - HOUR_MS, NOW, 2), late), use])
            pipeline.drain()
            yield env


def test_roles_account_on_a_clickhouse_server_and_the_page_shows_it(stack):
    headers = {"Authorization": f"Bearer {stack['PAGE_TOKEN']}"}
    address = f"http://127.0.0.1:{stack['PAGE_PORT']}/usage.json?period=all"
    rows = httpx.get(address, headers=headers, timeout=60).json()
    assert sum(row["gpu_hours"] for row in rows) == pytest.approx(5)
    assert sum(row["gpu_hours_used"] or 0 for row in rows) == pytest.approx(0.5)


def test_grafanas_user_can_only_read(stack):
    def succeeds(query, auth=("grafana", stack["CLICKHOUSE_READER_PASSWORD"])):
        return httpx.post(f"http://127.0.0.1:{stack['CLICKHOUSE_PORT']}", content=query, auth=auth).is_success

    assert succeeds("SELECT count() FROM jobmeter.usage")
    assert not succeeds("TRUNCATE TABLE jobmeter.rejections")
    assert not succeeds("SELECT 1", auth=None)


def test_grafana_loads_the_dashboards_and_runs_their_queries(stack):
    chosen = {
        "cluster": "c",
        "resource": "GPU",
        "vc": "vision",
        "user": "ada",
        "job_id": "a",
        "allocation": "a.1",
    }
    address, auth = f"http://127.0.0.1:{stack['GRAFANA_PORT']}/api", ("admin", stack["GRAFANA_PASSWORD"])
    answers = {}
    with httpx.Client(base_url=address, auth=auth, timeout=60) as grafana:
        for name, board in BOARDS.items():
            for attempt in Retrying(stop=stop_after_delay(60), wait=wait_fixed(1), reraise=True):
                with attempt:
                    grafana.get(f"/dashboards/uid/{board['uid']}").raise_for_status()
            for title, text in queries(board).items():
                query = {"refId": "A", "datasource": {"uid": "jobmeter"}, "format": 1, "intervalMs": 60_000}
                body = {"from": "now-6h", "to": "now", "queries": [query | {"rawSql": fill(text, chosen)}]}
                answer = answers[name, title] = grafana.post("/ds/query", json=body).json()["results"]["A"]
                assert "error" not in answer, title
    assert answers["vc", "${resource} in this range"]["frames"][0]["data"]["values"][0] == [pytest.approx(2)]
