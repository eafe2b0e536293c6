"""Checking settings, with errors that say how to correct them."""

import tomllib
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gpu_warden.core.parsing import Unreadable, suggest

from . import Settings
from .values import Section


def parse_settings(text: str) -> Settings:
    """Raises `Unreadable` with one line for each wrong key."""
    try:
        return checked_settings(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise Unreadable(f"not valid TOML: {error}") from None


def checked_settings(values: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise Unreadable("\n".join(map(_describe, error.errors()))) from None


def setting_names(section: type[BaseModel] = Settings, prefix: str = "") -> list[str]:
    names = []
    for name, field in section.model_fields.items():
        names.append(prefix + name)
        kinds: tuple[Any, ...] = (field.annotation, *get_args(field.annotation))
        for kind in kinds:
            if isinstance(kind, type) and issubclass(kind, Section):
                names += setting_names(kind, f"{prefix}{name}.")
    return names


def _describe(error: ErrorDetails) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        misplaced = [name for name in setting_names() if name.split(".")[-1] == error["loc"][-1]]
        hint = f" (did you mean {' or '.join(misplaced)}?)" if misplaced else suggest(key, setting_names())
        return f"{key}: no such setting{hint}"
    cause = error["msg"].removeprefix("Value error, ")
    return f"{key}: {cause}" if isinstance(error["input"], dict) else f"{key} = {error['input']!r}: {cause}"
