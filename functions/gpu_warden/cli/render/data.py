"""A report for programs: as JSON, or as CSV in which no text can be taken for a formula."""

import csv
import json
import sys
from collections.abc import Mapping
from datetime import datetime
from itertools import islice

from gpu_warden.core.units import iso

from .output import printable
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


def print_csv(section: Section) -> None:
    columns = section.for_programs()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_guarded(column.key) for column in columns)
    writer.writerows([_guarded(column.read(row)) for column in columns] for row in section.rows)


def _guarded(value: object) -> object:
    if not isinstance(value, str):
        return round(value, 4) if isinstance(value, float) else value
    plain = printable(value)
    return f"'{plain}" if plain.lstrip().startswith(("=", "+", "-", "@")) else plain  # or a spreadsheet would run it
