"""Commands about the configured sources."""

from typer import Typer

app = Typer()
