"""Commands that look after stored history."""

from typer import Typer

app = Typer()
