import pytest

from jobmeter.schemas.frames import INPUTS, JOBS, USAGE_USER, USAGE_VC
from jobmeter.schemas.topics import EVERYTHING
from jobmeter.sinks.events import TABLES, store_poll
from jobmeter.sinks.history import StoredHistory
from jobmeter.sinks.migrate import migrate
from tests.events import at, jobs, run, sighting

T = at("2026-01-01")


def columns(store, table):
    return set(store.query(f"DESCRIBE {table}")["name"])


def test_tables_have_every_field_of_their_schema(store):
    for kind in INPUTS:
        assert set(kind.columns) <= columns(store, TABLES[kind])
    for kind, table in (USAGE_USER, "user_windows"), (USAGE_VC, "vc_windows"):
        assert {f"records.{name}" for name in kind.columns} <= columns(store, table)


@pytest.mark.parametrize("setting", ["fsync_after_insert = 1", "old_parts_lifetime = 60"])
def test_every_table_outlasts_a_power_cut_and_a_full_disk(store, setting):
    tables = "SELECT name, engine_full FROM system.tables WHERE database = database() AND engine LIKE '%Tree'"
    assert [name for name, engine in store.query(tables).iter_rows() if setting not in engine] == []


def test_migrations_can_be_run_again(store):
    store_poll(store, jobs(run("j", T, T + 1)))
    store.command("TRUNCATE TABLE migrations")
    migrate(store)
    assert store.query("SELECT count() FROM job_events").item() == 1


def test_only_unchanged_sightings_compact(store):
    first = sighting("j", T, T + 1)
    others = {"String": "succeeded", "Int64": T + 5, "Boolean": True, "List(String)": ["a=b"]}
    changed = [first | {name: others[str(dtype)]} for name, dtype in JOBS.columns.items() if name != "job_id"]
    store_poll(store, jobs(first, *changed))
    store.command("OPTIMIZE TABLE job_events FINAL")
    assert store.query("SELECT count() FROM job_events").item() == len(
        changed
    )  # only observed_at replaced the first


def test_any_names_can_be_looked_up_in_any_number(store):
    names = ["it's", "a\\b\n\t\0", "'); DROP TABLE job_events; --", "{cluster:String}", "作业"]
    store_poll(store, jobs(*(run(name, T, T + 1) for name in names), cluster="o'c"))
    found = StoredHistory(store).jobs_named("o'c", [*map(str, range(30_000)), *names], EVERYTHING)
    assert sorted(found["job_id"]) == sorted(names)
