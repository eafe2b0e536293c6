"""The settings file, as synth, the functions and the commands all read it."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.core.settings.stack import Target

from .calendars import public_holidays, read_calendars


@dataclass(frozen=True)
class SettingsFile:
    text: str
    settings: Settings
    calendars: Mapping[str, Sequence[date]]  # of the countries and regions that it names

    @classmethod
    def read(cls, path: str | Path | None) -> "SettingsFile":
        calendars = read_calendars(Path(path).parent) if path else {}

        def calendar(code: str) -> Sequence[date]:
            if code not in calendars:
                calendars[code] = public_holidays(code)
            return calendars[code]

        try:
            text = Path(path).read_text(encoding="utf-8-sig") if path else ""
            return cls(text=text, settings=parse_settings(text, calendar), calendars=calendars)
        except UnicodeDecodeError:
            raise Unreadable(f"{path}: it is not UTF-8 text, which TOML requires; save it as UTF-8") from None
        except (Unreadable, OSError) as error:
            raise Unreadable("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None

    def for_commands(self) -> dict[str, Any]:
        """Researchers can read these settings, so of the `stack` section they hold only what commands need."""
        needed: Any = {"hub": True, "targets": {"__all__": Target.model_fields.keys() - {"profile"}}}
        return tomllib.loads(self.text) | {
            "stack": self.settings.stack.model_dump(include=needed, exclude_defaults=True)
        }
