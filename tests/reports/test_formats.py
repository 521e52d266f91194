import email
import email.policy
import json
from html.parser import HTMLParser
from pathlib import Path

import openpyxl
import pytest

from jobmeter.reports import render, summary
from jobmeter.reports.cells import cell
from jobmeter.schemas.text import printable
from jobmeter.schemas.units import HOUR_MS
from tests.events import at, gpu_sample, jobs, load, run, samples
from tests.reports.scenes import rows, shared_store

T = at("2026-04-10")
NAMES = [
    "<script>alert(1)</script>",
    'o\'brien "the" \\ , $x$ {a:b}',
    "two\r\nBcc: spy@example.org",
    "=1+1",
    "{=1+1}",
    "[bold]x[/] \x1b[31m",
    "=?utf-8?q?a=0D=0ABcc:_spy@example.org?=",
    "<r>研究</r>",
]


@pytest.fixture(scope="module")
def store_settings(clickhouse):
    with shared_store(clickhouse) as (store, settings):
        failed = {"outcome": "failed", "allocation_outcome": "failed"}
        named = (
            run(name, T, T + HOUR_MS, vc=name, user=name, name=name, gpu_model=name, **failed)
            for name in NAMES
        )
        huge = run("j" * 70, T, T + 900 * HOUR_MS, 90_000, vc="v" * 60, user="u" * 60, **failed)
        idle = samples(*(gpu_sample(name, T, T + HOUR_MS, 0, task=name) for name in NAMES))
        load(store, jobs(*named), idle, jobs(huge, cluster="long"))
        yield settings


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.texts.add(data.strip())


def test_csv_keeps_names_whole_and_inert(jobmeter):
    found = {row["vc"] for row in rows(jobmeter("report", "--cluster", "c", "--format", "csv"))}
    assert found == {f"'{name}" if name[0] == "=" else name for name in NAMES}


def test_every_name_can_be_asked_for_and_comes_back_in_json(jobmeter):
    for name in NAMES:
        [row] = json.loads(jobmeter("report", "--vc", name, "--user", name, "--format", "json").stdout)
        assert (row["vc"], row["gpu_hours"]) == (name, 1)


def test_html_is_one_file_in_which_names_are_text(jobmeter):
    jobmeter("report", "--cluster", "c", "--output", "report.html")
    page = Page(Path("report.html").read_text())
    assert page.texts >= set(map(printable, NAMES))
    assert ("svg" in page.tags, "script" in page.tags, "r" in page.tags) == (True, False, False)
    assert all(address.startswith("#") for address in page.addresses)
    job = Page(jobmeter("job", NAMES[0], "--format", "html").stdout)
    assert (NAMES[0] in job.texts, "script" in job.tags) == (True, False)


def test_workbook_has_numbers_as_numbers_and_no_formula(jobmeter):
    jobmeter("report", "--cluster", "c", "--output", "report.xlsx")
    book = openpyxl.load_workbook("report.xlsx")
    assert {one.data_type for sheet in book for row in sheet for one in row} == {"s", "n", "d"}
    headings, *values = book["vcs"].values
    found = {row[headings.index("vc")]: row[headings.index("gpu_hours")] for row in values}
    assert {openpyxl.utils.escape.unescape(name): hours for name, hours in found.items()} == dict.fromkeys(
        NAMES, 1
    )


def test_an_ending_with_no_format_is_refused_and_the_file_is_kept(jobmeter):
    Path("report.pdf").write_text("kept")
    assert "no format for 'pdf' files" in jobmeter("report", "--output", "report.pdf").stderr
    assert Path("report.pdf").read_text() == "kept"


def test_the_terminal_gets_no_escapes_and_no_markup(jobmeter, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    text = jobmeter("report", "--cluster", "c").stdout
    assert "\x1b" not in text
    assert all(printable(name) in text for name in NAMES)


def test_long_names_fold_into_80_columns_and_numbers_stay_whole(jobmeter, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for command in ("report", "--period", "all", "--by", "vc,user"), ("jobs",), ("job", "jjj"):
        text = jobmeter(*command).stdout
        assert max(map(len, text.splitlines())) <= 80
        assert "81,000,000.00" in text
        assert "…" not in text


@pytest.mark.parametrize("name", [NAMES[0], NAMES[2], NAMES[6]])
def test_a_name_cannot_add_a_header_or_markup_to_mail(jobmeter, name):
    jobmeter("mail", "--dry-run", "--vc", name, "--date", "2026-04-10")
    message = email.message_from_bytes(Path("summary.eml").read_bytes(), policy=email.policy.default)
    assert message["Bcc"] is None
    assert printable(name).replace("=?", "= ?") in message["Subject"]
    page = Page(message.get_body(["html"]).get_content())
    assert (printable(name) in page.texts, "script" in page.tags) == (True, False)


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("wait_seconds", 59.6, "1m 00s"),
        ("wait_seconds", 90_000.0, "1d 01h"),
        ("share", 0.001, "<1%"),
        ("change", -0.001, "+0%"),
        ("gpu_peak", 100.0, "100"),
        ("jobs_failed", 0, "0"),
        ("gpu_efficiency", None, "-"),
    ],
)
def test_values_are_written_for_people(name, value, text):
    assert cell(name, value) == text


def test_rows_come_whole_in_any_number_of_pieces(jobmeter, monkeypatch):
    monkeypatch.setattr(render, "ROWS_AT_ONCE", 3)
    assert len(rows(jobmeter("jobs", "--cluster", "c", "--format", "csv"))) == len(NAMES)
    assert {job["name"] for job in json.loads(jobmeter("jobs", "--format", "json").stdout)} == {*NAMES, ""}
    assert json.loads(jobmeter("jobs", "--vc", "none", "--format", "json").stdout) == []


def test_only_the_worst_jobs_are_fetched_but_totals_and_sections_are_whole(jobmeter, monkeypatch):
    monkeypatch.setattr(summary, "JOBS_IN_FILE", 0)
    jobmeter("report", "--cluster", "c", "--top", 2, "-o", "report.xlsx")
    book = openpyxl.load_workbook("report.xlsx")
    assert [book[name].max_row - 1 for name in ("idle", "failed", "waste")] == [2, 2, len(NAMES)]
    assert "The section failed has its first 2 rows" in str(list(book["summary"].values))
    assert len(rows(jobmeter("report", "--section", "failed", "--format", "csv", "--cluster", "c"))) == len(
        NAMES
    )
