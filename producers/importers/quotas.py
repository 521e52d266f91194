"""Dated quotas in a table: a row for each date and VC, or a row for each date and a column for each VC."""

from collections.abc import Iterator

import polars as pl

from jobmeter.producers.importers.delimited import cell
from jobmeter.producers.importers.headings import Headings
from jobmeter.producers.importers.numbers import THOUSANDTHS, Numbers, whole
from jobmeter.producers.importers.reading import Batch, InputFile, refusing
from jobmeter.producers.importers.tables import Table
from jobmeter.schemas.frames import CAPACITY

_AMOUNTS = {"gpus": "gpu_milli", "cpus": "cpu_milli", "memory": "memory_mib"}


def read(file: InputFile, table: Table, headings: Headings, numbers: Numbers) -> Iterator[Batch]:
    found = headings.found
    date = found["date"].index
    vcs = {index: name for index, name in enumerate(table.header) if name and index != date}
    long = "vc" in found
    if (
        (long and found.keys().isdisjoint(_AMOUNTS))
        or not vcs
        or not found.keys().isdisjoint(["user", "state"])
    ):
        raise file.error(
            f"it is neither jobs nor quotas: {headings.describe()}. "
            "For jobs say --map job_id=COLUMN, and for quotas --map gpus=COLUMN."
        )
    if long:
        file.note("It has dates and no job ids, so it was read as quotas.")
        headings.keep(["date", "cluster", "vc", "gpu_model", *_AMOUNTS])
    else:
        if len(set(vcs.values())) < len(vcs):
            raise file.error("two of its columns have the same name. Rename one.")
        file.note("It has dates and no job ids, so it was read as GPU quotas with a column for each VC.")
    units = headings.units(list(_AMOUNTS)) if long else {"gpus": THOUSANDTHS}
    for block in table.blocks:
        if long:
            rows = headings.take(block)
        else:
            rows = pl.concat(
                block.select("line", "reason", date=cell(date), vc=pl.lit(name), gpus=cell(index))
                for index, name in vcs.items()
            )
        rows = file.times.read(numbers.read(rows, units), ["date"])
        rows = refusing(rows, pl.when(pl.col("date").is_null()).then(pl.lit("it has no date")))
        stated = rows.filter(pl.any_horizontal(pl.col("reason", *units).is_not_null()))
        total = pl.col("vc").str.to_lowercase().eq_missing("total")
        records = stated.with_columns(
            pl.col("^gpu_model$").fill_null(""),
            kind=pl.when(total).then(pl.lit("total")).otherwise(pl.lit("quota")),
            vc=pl.when(total).then(pl.lit("")).otherwise("vc").fill_null(""),
            since="date",
            observed_at="date",
            **{_AMOUNTS[name]: whole(pl.col(name)) for name in units},
        )
        yield Batch(CAPACITY, records, block.height - stated["line"].n_unique(), table.place)
