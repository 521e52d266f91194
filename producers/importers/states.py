"""The words that files have for how a job stands."""

import polars as pl

from jobmeter.producers.importers.delimited import plain
from jobmeter.producers.importers.reading import InputFile

OUTCOMES = ["succeeded", "failed", "cancelled"]

_STATES = {
    state: meaning
    for meaning, states in {
        "succeeded": "completed complete succeeded success successful pass passed done finished ok cd",
        "failed": "failed fail failure error timeout timedout outofmemory outofme oom nodefail bootfail "
        "deadline preempted evicted lost exit f to nf",
        "cancelled": "cancelled canceled killed aborted stopped revoked ca",
        "requeued": "requeued requeuehold requeuefed specialexit resizing rq",
        "live": "running suspended completing r pending queued waiting held submitted pd "
        "run pend active inprogress",
    }.items()
    for state in states.split()
}


def meanings(file: InputFile, states: pl.Series) -> pl.Series:
    """An outcome, "requeued", "live" or null. An unknown word costs the outcome, not the hours."""
    words = {word: _STATES.get(plain(word.lower().split(" by ")[0])) for word in states.drop_nulls().unique()}
    if strange := sorted(repr(word[:40]) for word, meaning in words.items() if word and not meaning):
        file.note(f"These states count as no outcome: {', '.join(strange[:5])}.")
    return states.replace_strict(words, default=None, return_dtype=pl.String)
