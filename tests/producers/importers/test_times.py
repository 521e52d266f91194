import polars as pl
import pytest

from jobmeter.producers.importers.times import Times
from jobmeter.schemas.errors import JobmeterError
from tests.events import at


def read(*texts, zone="UTC", order=None):
    table = pl.DataFrame({"when": texts}, {"when": pl.String}).with_row_index("line", 1)
    return Times("file", zone, order).read(table, ["when"])


def test_spellings_of_one_local_time_agree():
    spellings = [
        *("2026-03-14 15:09:00", "2026-03-14T15:09", " 2026/3/14 15:09:00.000 ", "14.03.2026 15:09"),
        *("3/14/2026 3:09:00 PM", "3/14/26 3:09\u202fpm", "14 Mar 2026 15:09", "14-MAR-26 15:09"),
        *("Saturday, March 14th, 2026 at 3:09 p.m.", "Sat Mar 14 15:09:00 2026", "20260314T150900"),
        *("46095.63125", "46095,63125"),
    ]
    assert set(read(*spellings, zone="Asia/Tokyo")["when"]) == {at("2026-03-14T15:09+09:00")}


def test_a_time_that_states_its_zone_ignores_the_option():
    spellings = [
        *("2026-03-14T15:09:00Z", "2026-03-14 23:09:00+08:00", "2026-03-14 11:39:00 -0330"),
        *("2026-03-14 15:09 UTC", "1773500940", "1773500940.0", "1773500940000", "1773500940000000000"),
    ]
    times = Times("file", "Asia/Tokyo")
    table = times.read(pl.DataFrame({"when": spellings}).with_row_index("line"), ["when"])
    assert set(table["when"]) == {at("2026-03-14T15:09")}
    assert not times.zone_assumed


def test_words_for_no_time_are_not_faults():
    table = read("", "None", "Unknown", "0", "NaT", None)
    assert table["when"].count() == table["reason"].count() == 0


@pytest.mark.parametrize(
    "text", ["soon", "2026-02-30 10:00:00", "2026-03-14 25:00", "1.77E+09", "13:00", "9" * 30]
)
def test_what_is_no_time_refuses_its_row_only(text):
    table = read(text, "2026-03-14")
    assert table["reason"][0].startswith(f"when '{text}' is not a time")
    assert table.row(1) == (2, at("2026-03-14"), None)


def test_an_ambiguous_date_names_its_line_and_the_option():
    with pytest.raises(JobmeterError, match=r"line 2: .*03/04/2026.*--date-order"):
        read("05/05/2026", "03/04/2026")
    assert read("03/04/2026", order="dmy")["when"][0] == at("2026-04-03")
    assert read("03/04/2026", order="mdy")["when"][0] == at("2026-03-04")


def test_one_plain_date_settles_the_order_of_the_others():
    assert read("03/04/2026", "25/04/2026")["when"][0] == at("2026-04-03")
    with pytest.raises(JobmeterError, match="different orders"):
        read("04/25/2026", "25/04/2026")


@pytest.mark.parametrize(
    ("start", "end", "minutes", "expected"),
    [
        ("02:50", "02:10", None, ("00:50", "01:10")),
        ("02:10", "02:50", None, ("00:10", "00:50")),
        ("02:10", "02:50", 100, ("00:10", "01:50")),
        ("02:10", "03:10", 60, ("01:10", "02:10")),
        ("01:10", "02:10", 120, ("23:10", "01:10")),
    ],
)
def test_the_repeated_autumn_hour_keeps_runs_positive_and_follows_the_run_time(start, end, minutes, expected):
    table = pl.DataFrame({"line": 1, "start": f"2025-10-26 {start}:00", "end": f"2025-10-26 {end}:00"})
    ran = None if minutes is None else pl.lit(minutes * 60_000)
    table = Times("file", "Europe/Paris").read(table, ["start", "end"], ran)
    assert table.select(pl.from_epoch(pl.col("start", "end"), "ms").dt.to_string("%R")).row(0) == expected


def test_the_skipped_spring_hour_points_at_the_zone():
    assert "--timezone" in read("2026-03-29 02:30:00", zone="Europe/Paris")["reason"][0]


def test_a_day_that_has_no_midnight_begins_at_one():
    assert read("2018-11-04", zone="America/Sao_Paulo")["when"][0] == at("2018-11-04T01:00-02:00")
