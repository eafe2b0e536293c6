"""Countries' public holidays. Synth writes those in use into the bundle, so no function needs the library."""

import json
import warnings
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cache
from pathlib import Path

from gpu_warden.clock import now
from gpu_warden.core.parsing import Unreadable, suggest

BUNDLED = "gpu-warden.holidays.json"  # beside the settings
YEARS_AHEAD = 10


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
