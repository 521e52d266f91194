"""The base of every table in the settings."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A misspelt key is an error, never a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True)
