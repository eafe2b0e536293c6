"""A report as JSON."""

import json
from collections.abc import Mapping
from datetime import datetime

from gpu_warden.core.formatting import iso

from .report import Section, records


def print_json(data: Mapping[str, object]) -> None:
    plain = {key: records(part.columns, part.rows) if isinstance(part, Section) else part for key, part in data.items()}
    print(json.dumps(plain, indent=2, default=_spell))


def _spell(value: object) -> str:
    return iso(value) if isinstance(value, datetime) else str(value)
