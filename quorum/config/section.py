"""The base of all settings."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Settings that cannot be changed or misspelt."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
