import ssl
import subprocess
import threading
import time

import pytest

from jobmeter.producers.collectors.http import Http
from jobmeter.schemas.errors import JobmeterError
from tests.producers.collectors.fakes import Reply, Server
from tests.producers.collectors.polling import source


@pytest.fixture
def connect(closed):
    def connect(answer, tls=None, **table):
        server = closed(Server(answer, tls))
        return closed(Http(source(type="nomad", url=server.url, **table), server.url))

    return connect


def login(request):
    return [request.headers["Authorization"]]


def test_a_certificate_is_trusted_only_through_its_authority(connect, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*making.split(), *files], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    with pytest.raises(JobmeterError, match="Set ca_file"):
        connect(lambda _: [], tls).json("/")
    assert (
        connect(lambda _: [], tls, ca_file=certificate, cert_file=certificate, key_file=key).json("/") == []
    )


def test_a_token_file_is_read_anew_however_it_was_saved(connect, tmp_path):
    http = connect(login, token_file=tmp_path / "token")
    for content, token in (b"one\n", "one"), (b"\xef\xbb\xbftwo\r\n", "two"):
        (tmp_path / "token").write_bytes(content)
        assert http.json("/") == [f"Bearer {token}"]


def test_a_username_makes_the_token_a_password(connect, monkeypatch):
    monkeypatch.setenv("TOKEN", "pw")
    assert connect(login, token_env="TOKEN", username="ada").json("/") == ["Basic YWRhOnB3"]


@pytest.mark.parametrize(
    ("token", "cause"), [("s3cret\nmore", "one line"), ("s3cret", "401"), ("", "holds nothing")]
)
def test_no_failure_quotes_the_token(connect, monkeypatch, token, cause):
    monkeypatch.setenv("TOKEN", token)
    with pytest.raises(JobmeterError, match=cause) as failure:
        connect(lambda request: Reply(login(request), 401), token_env="TOKEN").json("/")
    assert "s3cret" not in str(failure.value)


def test_an_unusable_proxy_is_named_without_its_login(connect, monkeypatch):
    monkeypatch.setenv("https_proxy", "ftp://ada:s3cret@127.0.0.1")
    with pytest.raises(JobmeterError, match="HTTPS_PROXY") as failure:
        connect(login)
    assert "s3cret" not in str(failure.value)


def test_a_redirect_is_not_followed(connect):
    moved = Reply(status=302, headers={"Location": "/elsewhere"})
    with pytest.raises(JobmeterError, match="302 Found"):
        connect(lambda request: moved if request.path == "/" else []).json("/")


def test_an_answer_that_trickles_runs_out_of_time(connect):
    http = connect(lambda _: Reply(time.sleep(0.05) or b" " for _ in range(6)), timeout_seconds=0.2)
    with pytest.raises(JobmeterError, match=r"did not answer within 0\.2 s"):
        http.json("/")


def test_concurrency_is_bounded(connect):
    together = threading.Barrier(3, timeout=10)
    threads = connect(login, concurrency=3).each(
        lambda _: (together.wait(), threading.get_ident())[1], range(12)
    )
    assert len(set(threads)) == 3
