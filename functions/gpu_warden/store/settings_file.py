"""The settings file, as synth, the functions and the commands all read it, and the public holidays that it names."""

import json
import tomllib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from gpu_warden.clock import now
from gpu_warden.core.parsing import Unreadable, suggest
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.core.settings.stack import Target

BUNDLED = "gpu-warden.holidays.json"  # synth writes it beside the settings, so no function needs the holidays library
YEARS_AHEAD = 10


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
        stack = self.settings.stack.model_dump(include=needed, exclude_defaults=True)
        return tomllib.loads(self.text) | {"stack": stack}


def read_calendars(folder: Path) -> dict[str, Sequence[date]]:
    file = folder / BUNDLED
    stored = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    return {code: [date.fromisoformat(day) for day in days] for code, days in stored.items()}


def calendars_as_json(calendars: Mapping[str, Sequence[date]]) -> str:
    return json.dumps(calendars, default=str, sort_keys=True)


def public_holidays(code: str) -> Sequence[date]:
    return _public_holidays(code, now().year)


@cache
def _public_holidays(code: str, this_year: int) -> Sequence[date]:
    import holidays

    country, _, region = code.partition("-")
    try:
        regions = {name.upper(): name for name in holidays.country_holidays(country).subdivisions}
    except NotImplementedError:
        raise Unreadable(f"{country} is not the code of a country, such as DE or US") from None
    if region and region not in regions:
        known = ", ".join(regions) or "none"
        raise Unreadable(f"{country} has no region {region}{suggest(region, regions)}; its regions are {known}")
    years = range(this_year - 1, this_year + YEARS_AHEAD + 1)
    with warnings.catch_warnings(action="ignore"):  # some calendars are not known that far ahead
        return sorted(holidays.country_holidays(country, subdiv=regions.get(region), years=years))
