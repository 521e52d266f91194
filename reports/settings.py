"""The settings that shape reports."""

from jobmeter.schemas.section import Section


class ReportSettings(Section):
    """Top-level keys of `jobmeter.toml`."""
