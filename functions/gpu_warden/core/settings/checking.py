"""Checking settings, with errors that say how to correct them."""

import tomllib
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ..parsing import Unreadable, suggest
from . import Settings
from .values import Calendars, Section, no_calendars

_REPEATED = ("policy", "cluster")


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
        raise Unreadable("\n".join(dict.fromkeys(_describe(each, values) for each in error.errors()))) from None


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
    cause = str(error["ctx"]["error"]) if error["type"] == "value_error" else error["msg"]
    if not key:  # it is about several keys, and names them itself
        return cause
    if error["type"] == "tuple_type" and key in (*_REPEATED, "stack.targets") and isinstance(error["input"], dict):
        return f"{key}: write [[{key}]], with two brackets, since there can be several"
    if error["type"] == "tuple_type" and key == "jobs.task_tags":
        return f'{key}: write a list for each scheduler, such as [["dag_id", "task_id"]]'
    if error["type"] == "dict_type":
        cause = 'write it as { name = "value" }'
    shown = key.removeprefix("policy.") if error["loc"][0] == "policy" else key  # its name is put in front instead
    if error["type"] == "extra_forbidden":
        problem = f"{shown}: no such setting{_hint(key)}"
    elif isinstance(error["input"], dict | list) or key == "cluster.prometheus":  # a URL may hold a password
        problem = f"{shown}: {cause}"
    else:
        problem = f"{shown} = {error['input']!r}: {cause}"
    match error["loc"]:
        case ("policy", int(number), _, *_):
            return f"policy {_which(values['policy'], number)}: {problem}"
        case ("cluster", int(number), _, *_):
            return f"{problem} (in cluster {_which(values['cluster'], number)})"
        case ("stack", "targets", int(number), _, *_):
            return f"{problem} (in target {_which(values['stack']['targets'], number)})"
    return problem


def _which(tables: list[dict[str, Any]], number: int) -> str:
    name = tables[number].get("name")
    return f'"{name}"' if name else f"number {number + 1}"


def _hint(key: str) -> str:
    word = key.rpartition(".")[2]
    names = setting_names()
    if (table := key.partition(".")[0]) in _REPEATED and "." in key:
        own = [name.removeprefix(f"{table}.") for name in names if name.startswith(f"{table}.")]
        return suggest(word, own) or f" in a {table}, which may have {', '.join(own)}"
    if word in Settings.model_fields and "." in key:
        return f" (did you mean {word}? It must stand above the first [section])"
    names = [name for name in names if not name.startswith(tuple(f"{table}." for table in _REPEATED))]
    misplaced = [name for name in names if name.rpartition(".")[2] == word]
    return f" (did you mean {' or '.join(misplaced)}?)" if misplaced else suggest(key, names)
