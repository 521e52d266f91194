import subprocess
import sys
from pathlib import Path

import pytest

from jobmeter.schemas.frames import USAGE_VC
from tests.events import at
from tests.windows import window

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def line(jobmeter, kafka, tmp_path):
    """The command that runs an example as the docs do."""
    client_file = tmp_path / "client.properties"
    client_file.write_text("".join(f"{name}={value}\n" for name, value in kafka.connection.items()))
    jobmeter("schemas")
    return lambda name: [
        sys.executable,
        EXAMPLES / name,
        client_file,
        "jobmeter-schemas",
        kafka.topics.prefix,
    ]


def subscribe(line, count):
    with subprocess.Popen(line("subscriber.py"), stdout=subprocess.PIPE, text=True) as process:
        try:
            return [process.stdout.readline().strip() for _ in range(count)]
        finally:
            process.kill()


def test_producers_job_is_accounted_and_reaches_the_subscriber(line, pipeline):
    subprocess.run(line("producer.py"), check=True, timeout=60)
    pipeline.drain()
    totals = pipeline.store.query("SELECT vc, user, round(sum(gpu_hours), 9) FROM usage GROUP BY ALL")
    assert totals.rows() == [("vision", "ada", 2)]
    assert any(text.endswith("{'vision': 4.0}") for text in subscribe(line, 31))


def test_subscriber_ignores_a_stale_revision_and_sees_a_retraction(line, kafka):
    revisions = [(2, {"vision": 2}), (1, {"vision": 9}), (3, {})]
    kafka.publisher().publish(window(USAGE_VC, at("2026-03-01T10:00"), *pair) for pair in revisions)
    assert subscribe(line, 2) == [
        "c 2026-03-01T10:00:00+00:00 {'vision': 2.0}",
        "c 2026-03-01T10:00:00+00:00 {}",
    ]
