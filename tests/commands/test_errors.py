"""What a user can get wrong gives one short message that names the cause and the fix."""

import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from jobmeter import broker
from jobmeter.embedded import jars
from jobmeter.schemas.errors import JobmeterError
from jobmeter.services import open_store
from jobmeter.settings import load


@pytest.fixture
def dead_port():
    """A port of our own that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def assert_explains(result, *words):
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    assert len(result.stderr) < 600
    for word in words:
        assert word in result.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('kafak = "a:1"', ["Unknown setting kafak in jobmeter.toml"]),
        ('kafka = "localhost"', ["Bad setting kafka", "host:port"]),
        ('timezone = "Paris"', ["'Paris' is not a time zone", "Europe/Paris"]),
        ("[embedded]\nkafka_port = 99999", ["embedded.kafka_port", "65535"]),
        ('[[rules]]\nwhen = { queue = "a" }', ["rules.0", "must set vc or user"]),
        ("kafka = ", ["not valid TOML", "Correct it"]),
    ],
)
def test_bad_setting(jobmeter, text, words):
    Path("jobmeter.toml").write_text(text)
    assert_explains(jobmeter("report"), *words)


def test_settings_saved_by_notepad_are_read_and_variables_win(monkeypatch):
    Path("jobmeter.toml").write_bytes(b'\xef\xbb\xbftimezone = "Asia/Tokyo"\r\npartitions = 2\r\n')
    monkeypatch.setenv("JOBMETER_PARTITIONS", "3")
    assert (load().timezone, load().partitions) == ("Asia/Tokyo", 3)


def test_missing_settings_file(jobmeter):
    assert_explains(jobmeter("--config", "absent.toml", "report"), "absent.toml", "No such file")


def test_bad_or_unreachable_clickhouse_is_named_without_its_password(
    jobmeter, monkeypatch, dead_port, clickhouse
):
    wrong_password = "http://jobmeter:hunter2@" + clickhouse.rpartition("@")[2]
    for url, words in [
        (
            f"http://me:hunter2@127.0.0.1:{dead_port}/db",
            [f"Cannot reach ClickHouse at 127.0.0.1:{dead_port}"],
        ),
        ("tcp://me:hunter2@127.0.0.1:9000", ["Bad setting JOBMETER_CLICKHOUSE", "http://"]),
        (wrong_password, ["Wrong password", "JOBMETER_CLICKHOUSE"]),
    ]:
        monkeypatch.setenv("JOBMETER_CLICKHOUSE", url)
        result = jobmeter("report")
        assert_explains(result, *words)
        assert "hunter2" not in result.stderr


def test_unreachable_kafka(jobmeter, monkeypatch, dead_port):
    monkeypatch.setattr(broker, "REACH_WITHIN_S", 0.5)
    monkeypatch.setenv("JOBMETER_KAFKA", f"127.0.0.1:{dead_port}")
    assert_explains(
        jobmeter("run"), f"Cannot reach Kafka at 127.0.0.1:{dead_port}", "refused", "JOBMETER_KAFKA"
    )


@pytest.mark.parametrize(
    ("variable", "form", "setting"),
    [
        ("EMBEDDED__KAFKA_PORT", "{}", "embedded.kafka_port"),
        ("METRICS_ADDRESS", "127.0.0.1:{}", "metrics_address"),
    ],
)
def test_busy_port(jobmeter, monkeypatch, variable, form, setting):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setenv(f"JOBMETER_{variable}", form.format(port))
        assert_explains(jobmeter("run"), str(port), "in use", setting)


def test_download_with_the_wrong_checksum_is_not_kept(tmp_path, file_server):
    folder, url = file_server
    (folder / "a/b/1").mkdir(parents=True)
    (folder / "a/b/1/b-1.jar").write_text("tampered")
    with pytest.raises(JobmeterError, match="wrong checksum"):
        jars.fetch("Test", f"a:b:1 {'0' * 64}", tmp_path / "cache", url)
    with pytest.raises(JobmeterError, match="Could not download a:b:2"):
        jars.fetch("Test", f"a:b:2 {'0' * 64}", tmp_path / "cache", url)
    assert not list((tmp_path / "cache").rglob("*.jar"))


@pytest.fixture
def file_server(tmp_path):
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield tmp_path / "served", f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("cause", ["NOT_ENOUGH_SPACE", "[Errno 28] No space left on device"])
def test_full_disk_is_named(store_settings, cause):
    with pytest.raises(JobmeterError, match="The disk is full"), open_store(store_settings) as store:
        store.command("SELECT throwIf(1, {cause:String})", cause=cause)


def test_clickhouse_that_listens_and_never_answers(jobmeter, monkeypatch):
    monkeypatch.setattr("jobmeter.services.ANSWER_WITHIN_S", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("JOBMETER_CLICKHOUSE", f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert_explains(jobmeter("report"), "Cannot reach ClickHouse")
