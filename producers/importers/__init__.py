"""Readers of history files. Each format is one module with `read(file: InputFile) -> Iterator[Batch]`."""

FORMATS = {
    "csv": "spreadsheet",
    "jsonl": "jsonl",
    "philly": "philly",
    "sacct": "sacct",
    "swf": "swf",
    "yarn": "yarn",
}
"""Each `--format` and its module, which loads only when it is used."""
