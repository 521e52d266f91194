"""The settings that describe live sources."""

from jobmeter.schemas.section import Section


class SourceSettings(Section):
    """Top-level keys of `jobmeter.toml`."""
