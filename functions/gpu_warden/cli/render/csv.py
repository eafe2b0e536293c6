"""A section as CSV, in which no text can be taken for a formula."""

import csv
import sys

from .output import printable
from .report import Section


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
