"""Writing a report in the formats that were asked for."""

from ..input.options import Formats
from .data import print_csv, print_json
from .output import print_parts
from .report import Report


def render(report: Report, formats: Formats) -> None:
    if formats.html and report.page:
        from .html import write_page  # only pages need jinja2

        write_page(formats.html, report.page())
    if formats.as_json:
        print_json(report.data)
    elif formats.as_csv and report.sheet:
        print_csv(report.sheet)
    elif not formats.html:
        print_parts(report.parts)
