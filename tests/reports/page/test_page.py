import html
import io
import re
import socket
import stat

import httpx
import openpyxl
import pytest

from jobmeter.reports import jobs as job_reports
from jobmeter.reports.page.job import lives, task_charts
from jobmeter.reports.page.settings import Page
from jobmeter.reports.usage import Request
from jobmeter.roles import page as role
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.units import MINUTE_MS
from tests.events import at, gpu_sample, jobs, load, run, samples

TEN, ELEVEN = at("2026-03-02T10:00"), at("2026-03-02T11:00")
ODD = "<script>a&b=\"/'%41+ é"


@pytest.fixture
def link(serve, store_settings, store):
    return serve(store_settings, store)


@pytest.fixture
def stranger(link):
    with httpx.Client(base_url=link.partition("?")[0], trust_env=False) as client:
        yield client


@pytest.fixture
def visitor(stranger, link):
    stranger.get(link)
    return stranger


def address(response, text):
    """Where the first link with this text leads."""
    assert response.status_code == 200, response.text[-600:]
    links = re.findall(r'<a href="([^"]*)"[^>]*>([^<]*)</a>', response.text)
    return next(html.unescape(target) for target, label in links if html.unescape(label) == text)


def test_nothing_is_shown_without_the_token_even_on_loopback(stranger, link, store):
    load(store, jobs(run("a", TEN, ELEVEN)))
    for path in "/", "/jobs", "/job?id=a", "/usage.csv", "/?token=wrong", "/?token=é", "/?token=":
        response = stranger.get(path)
        assert response.status_code == 401
        assert "vision" not in response.text
    token = link.partition("token=")[2]
    assert "vision" in stranger.get("/usage.csv", headers={"Authorization": f"Bearer {token}"}).text
    signed_in = stranger.get(f"/jobs?token={token}&vc=vision")
    assert signed_in.headers["Location"] == "/jobs?vc=vision"
    assert "HttpOnly" in signed_in.headers["Set-Cookie"]
    assert stranger.get("/jobs").status_code == 200
    assert stranger.post("/").status_code == 405


def test_host_must_name_loopback(visitor):
    hosts = {
        "localhost:9999": 200,
        "[::1]:80": 200,
        "example.test": 403,
        "localhost.example.test": 403,
        "[": 403,
    }
    assert {host: visitor.get("/live.js", headers={"Host": host}).status_code for host in hosts} == hosts


def test_link_is_in_a_private_file_that_the_command_prints(jobmeter, store_settings, serve, store):
    assert "Start `jobmeter run`" in jobmeter("page").stderr
    link = serve(store_settings, store)
    assert jobmeter("page").stdout.strip() == link
    assert stat.S_IMODE(role.link_file(store_settings).stat().st_mode) == 0o600


def test_other_addresses_need_a_token_of_ones_own(jobmeter, monkeypatch):
    monkeypatch.setenv("JOBMETER_PAGE__HOST", "0.0.0.0")
    assert "set page.token" in jobmeter("page").stderr
    monkeypatch.setenv("JOBMETER_PAGE__TOKEN", "hunter2")
    refusal = jobmeter("page").stderr
    assert "at least 16" in refusal
    assert "hunter2" not in refusal


def test_busy_port_is_named_if_it_was_set_and_avoided_if_not(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(JobmeterError, match=f"port {port}: Address already in use.*page.port"):
            role.listen(Page(port=port))
        monkeypatch.setattr(role, "USUAL_PORT", port)
        with role.listen(Page()) as listener:
            assert listener.getsockname()[1] != port


def test_links_lead_from_cluster_to_job_whatever_the_names(visitor, store):
    odd = run(ODD + "j", TEN, ELEVEN, 3, vc=ODD + "v", user=ODD + "u", name=ODD)
    load(store, jobs(odd, run("b", TEN, ELEVEN, 4), cluster=ODD), jobs(odd | {"gpu_milli": 500}))
    response = visitor.get("/")
    assert ">7.50<" in response.text
    for name, hours in (ODD, "7.00"), (ODD + "v", "3.00"), (ODD + "u", "3.00"), (ODD + "j", "3.00"):
        response = visitor.get(address(response, name))
        assert f'<dd class="value">{hours}<' in response.text
        assert "<script>" not in response.text
    assert "Timeline" in response.text


def test_downloads_are_the_report_of_the_view(visitor, store, jobmeter):
    load(store, jobs(run("a", TEN, at("2026-03-04T00:00")), run("b", TEN, ELEVEN, vc="speech")))
    view = visitor.get("/?vc=vision&from=2026-03-03&to=2026-03-03")
    report = "report --period day --from 2026-03-03 --to 2026-03-03 --vc vision --by vc,user --format csv"
    download = visitor.get(address(view, "CSV"))
    assert download.text == jobmeter(*report.split()).stdout
    assert 'filename="usage-2026-03-03-2026-03-03.csv"' in download.headers["Content-Disposition"]
    assert [row["gpu_hours"] for row in visitor.get(address(view, "JSON")).json()] == [24]
    assert openpyxl.load_workbook(io.BytesIO(visitor.get(address(view, "Excel")).content)).sheetnames
    assert "speech" not in visitor.get(address(view, "HTML")).text
    assert address(view, "\u2039") == "/?vc=vision&from=2026-03-02&to=2026-03-02"


def test_empty_views_say_what_to_do_and_mistakes_are_named(visitor, store):
    assert "Nothing is stored yet" in visitor.get("/").text
    assert "Nothing is stored yet" in visitor.get("/jobs").text
    load(store, jobs(run("a", TEN, ELEVEN)))
    for query in "period=today", "from=0001-01-01&to=0001-01-02", "from=9999-12-31", "cluster=x", "user=x":
        assert "No usage here" in visitor.get(f"/?{query}").text, query
    for path, status, text in [
        ("/?from=March", 400, "YYYY-MM-DD"),
        ("/?from=2026-03-02&to=2026-03-01", 400, "Swap them"),
        ("/?period=year", 400, "Choose from today"),
        ("/job?id=b", 404, "There is no job"),
        ("/usage.pdf", 404, "nothing to show"),
    ]:
        response = visitor.get(path)
        assert (response.status_code, text in response.text) == (status, True), path


def test_task_charts_stack_shares_in_lifecycle_order_and_keep_gaps(store):
    def task(name, lifecycle, minute, cores):
        span = {"start_at": TEN + minute * MINUTE_MS, "end_at": TEN + (minute + 1) * MINUTE_MS}
        return {
            "sample_key": "a.1",
            "task": name,
            "lifecycle": lifecycle,
            "cpu_used_milli": cores * 1000,
            **span,
        }

    use = [task("agent", "poststop", 2, 1), task("train", "main", 0, 4), task("train", "main", 2, 2)]
    cards = [gpu_sample("a", TEN, TEN + MINUTE_MS, used, device=str(used)) for used in (1000, 500)]
    load(store, jobs(run("a", TEN, TEN + 3 * MINUTE_MS, 2, cpu_milli=8000)), samples(*use, *cards))
    job = job_reports.identify(store, Request(), "a")
    [life] = lives(job_reports.detail(store, job, "UTC").section("allocations").rows).to_dicts()

    cpu, gpu = task_charts(store, job, life, "UTC")

    minutes = [cpu.edges.index(TEN + minute * MINUTE_MS) for minute in range(3)]
    levels = [(name, [shares[index] for index in minutes]) for name, shares in cpu.areas.items()]
    assert levels == [("train", [0.5, None, 0.25]), ("agent", [None, None, 0.125])]
    assert gpu.areas["main"][0] == 0.75


def test_a_job_whose_id_was_reused_opens_and_names_the_other(visitor, store):
    load(store, jobs(run("7", TEN, ELEVEN, 2), run("7/2", TEN, ELEVEN, 3)))
    assert "Other jobs have had this id: 7/2." in visitor.get("/job?id=7").text
    assert '<dd class="value">3.00<' in visitor.get("/job?id=7/2").text
