"""Commands for subscribers and for Grafana."""

from typer import Typer

app = Typer()
