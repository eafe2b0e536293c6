"""What a stack may answer the hub. It may be another release, or broken, so only what fits here is used."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from gpu_warden.engine.capabilities.reporter import FIRST

LONGEST_SHOWN = 600  # characters of one line

Text = Annotated[str, Field(max_length=10_000)]
Heading = Annotated[str, Field(max_length=150)]
Weight = Annotated[float, Field(gt=-2 * FIRST, lt=2 * FIRST)]
Figure = Annotated[float, Field(gt=-1e9, lt=1e9)]
Amount = Annotated[float, Field(ge=0, lt=1e9)]  # unlike a net saving, it cannot be negative


class Answer(BaseModel):
    """Fields that a newer release adds are ignored."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="ignore")


class Declined(Answer):
    error: Text


class Found(Answer):
    found: bool


class Lines(Answer):
    lines: list[Text] = Field(min_length=1, max_length=1000)


class Totals(Answer):
    """A stack leaves out a figure that it could not read."""

    saved_day: Figure = 0
    saved_month: Figure = 0
    saved_month_at_least: Figure = 0
    unpriced_hours: Amount = 0
    would_be_month: Figure = 0
    hosts: Amount = 0
    daily_rate: Amount = 0


class StackDigest(Answer):
    parts: dict[Heading, Annotated[list[tuple[Text, Weight]], Field(max_length=5000)]] = Field(max_length=50)
    totals: Totals
