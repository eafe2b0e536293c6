"""Checking settings, with errors that say how to correct them."""

import tomllib
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gpu_warden.core.parsing import Unreadable, suggest

from . import Settings
from .holidays import Calendars, no_calendars
from .values import Section


def parse_settings(text: str, calendars: Calendars = no_calendars) -> Settings:
    """Raises `Unreadable` with one line for each wrong key."""
    try:
        return checked_settings(tomllib.loads(text), calendars)
    except tomllib.TOMLDecodeError as error:
        raise Unreadable(f"not valid TOML: {error}") from None


def checked_settings(values: dict[str, Any], calendars: Calendars = no_calendars) -> Settings:
    try:
        return Settings.model_validate(values, context=calendars)
    except ValidationError as error:
        raise Unreadable("\n".join(_describe(one, values) for one in error.errors())) from None


def setting_names(section: type[BaseModel] = Settings, prefix: str = "") -> list[str]:
    names = []
    for name, field in section.model_fields.items():
        names.append(prefix + name)
        kinds: tuple[Any, ...] = (field.annotation, *get_args(field.annotation))
        for kind in kinds:
            if isinstance(kind, type) and issubclass(kind, Section):
                names += setting_names(kind, f"{prefix}{name}.")
    return names


def _describe(error: ErrorDetails, values: dict[str, Any]) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        problem = f"{key}: no such setting{_hint(key)}"
    elif isinstance(error["input"], dict | list):
        problem = f"{key}: {cause}"
    else:
        problem = f"{key} = {error['input']!r}: {cause}"
    match error["loc"]:
        case ("policy", int(number), _, *_):
            name = values["policy"][number].get("name")
            which = f'"{name}"' if name else f"number {number + 1}"
            return f"policy {which}: {problem.removeprefix('policy.')}"
    return problem


def _hint(key: str) -> str:
    is_in_policy = key.startswith("policy.")
    names = [name for name in setting_names() if name.startswith("policy.") == is_in_policy]
    word = key.rpartition(".")[2]
    misplaced = [name for name in names if name.rpartition(".")[2] == word]
    if is_in_policy:
        if any(name.rpartition(".")[2] == word for name in setting_names()):
            return " in a policy. To set it for everything, put it in its own section, or above the first [[policy]]"
        return suggest(word, (name.removeprefix("policy.") for name in names))
    return f" (did you mean {' or '.join(misplaced)}?)" if misplaced else suggest(key, names)
