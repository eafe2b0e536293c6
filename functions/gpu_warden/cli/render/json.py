"""A report as JSON."""

import json
from collections.abc import Mapping
from datetime import datetime
from itertools import islice

from gpu_warden.core.units import iso

from .report import Section, records

PIECES_A_WRITE = 10_000  # all the pieces of a large report would take several times its size


def print_json(data: Mapping[str, object]) -> None:
    plain = {key: records(part.columns, part.rows) if isinstance(part, Section) else part for key, part in data.items()}
    pieces = json.JSONEncoder(indent=2, default=_spell).iterencode(plain)
    while batch := "".join(islice(pieces, PIECES_A_WRITE)):
        print(batch, end="")
    print()


def _spell(value: object) -> str:
    return iso(value) if isinstance(value, datetime) else str(value)
