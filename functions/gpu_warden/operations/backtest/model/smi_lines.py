"""The lines of `nvidia-smi --query-gpu=... --format=csv` as samples. A damaged line costs only itself."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from gpu_warden.core.parsing import Unreadable

EXAMPLE = "nvidia-smi --query-gpu=timestamp,index,utilization.gpu,memory.used --format=csv -l 30"
MOST_TITLE_LINES = 30
YEARS = range(2007, 2100)  # nvidia-smi is no older, so any other year is a clock that was not set
_TIME = re.compile(
    r"(\d+)[-/.](\d\d?)[-/.](\d\d?)[ T]+(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([AP]M)?(Z|[-+]\d\d:?\d\d)?"
)
_UNIX_TIME = re.compile(r"([0-9]{10})(?:[.,]([0-9]+)|([0-9]{3}))?")  # in seconds or milliseconds
_PERCENT = re.compile(r"([0-9]{1,20}(?:[.,][0-9]+)?)\s*%?")
_MEGABYTES = re.compile(r"([0-9]{1,20})(?:[.,][0-9]{1,2})?\s*(?:mi?b)?", re.IGNORECASE)
_NO_READING = re.compile(r"\[.*\]|n/a|err!|", re.IGNORECASE)


class Sample(NamedTuple):
    minute: datetime
    second: float
    card: str  # empty if the log does not say
    percent: float | None
    megabytes: int | None


@dataclass
class Skipped:
    count: int = 0
    first: str = ""  # its number, and the cause

    def add(self, number: int, cause: str) -> None:
        self.count += 1
        self.first = self.first or f"line {number}: {cause}"


@dataclass
class Damage:
    lines: Skipped  # all that gave no sample
    values: Skipped  # those of them that are whole, but hold something other than a time or a percentage


class _Columns(NamedTuple):
    time: int
    percent: int
    card: int | None
    memory: int | None


def samples(lines: Iterable[str], damage: Damage) -> Iterator[Sample]:
    numbered = _from_header(iter(lines))
    _, header = next(numbered, (0, ""))
    if "\0" in header:
        raise Unreadable("it is not UTF-8 text; save it as UTF-8")
    delimiter = max(",;\t", key=header.count)
    columns = _columns(_cells(header, delimiter))
    for number, line in numbered:
        row = _cells(line, delimiter)
        if "utilization.gpu" in line.lower():  # a restart may have appended its header to a line that was cut short
            columns = _repeated_header(row, otherwise=columns)
        elif "\0" in line:
            damage.lines.add(number, "it holds NUL bytes")
        elif line.count('"') % 2:
            damage.lines.add(number, "it has a stray quote")
        elif "".join(row).strip():
            try:
                yield _sample(row, columns)
            except IndexError:  # a message from the driver, or a line that is still being written
                damage.lines.add(number, "it has too few columns")
            except Unreadable as cause:
                damage.lines.add(number, str(cause))
                damage.values.add(number, str(cause))


def _from_header(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Titles above the header are passed over, but never a line that could be a sample."""
    top = list(islice(lines, MOST_TITLE_LINES))
    filled = [number for number, line in enumerate(top) if line.strip(' \t\r\n,;"')]
    starts = (n for n in filled if "utilization.gpu" in top[n].lower() or _TIME.match(top[n].lstrip(' "')))
    titles = next(starts, filled[0] if filled else len(top))
    return enumerate(chain(top[titles:], lines), start=titles + 1)


def _cells(line: str, delimiter: str) -> list[str]:
    """Each line is read alone, so that an open quote cannot swallow those that follow."""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def _repeated_header(row: list[str], otherwise: _Columns) -> _Columns:
    try:
        return _columns([re.sub(r"(?i).*timestamp", "timestamp", cell) for cell in row])
    except Unreadable:
        return otherwise


def _columns(header: list[str]) -> _Columns:
    names = [cell.partition("[")[0].strip().lower() for cell in header]
    if not header:
        raise Unreadable("it is empty")
    if "utilization.gpu" not in names:
        cause = "no utilization.gpu column"
        if header[0].strip()[:1].isdigit():
            cause = "no header, so the GPU's column cannot be told from the others"
        raise Unreadable(f"it has {cause}. Record it with: {EXAMPLE}")
    if "timestamp" not in names:
        raise Unreadable(f"it has no timestamp column, so it cannot be replayed. Record it with: {EXAMPLE}")
    card = next((names.index(name) for name in ("index", "uuid", "pci.bus_id") if name in names), None)
    memory = names.index("memory.used") if "memory.used" in names else None
    return _Columns(time=names.index("timestamp"), percent=names.index("utilization.gpu"), card=card, memory=memory)


def _sample(row: list[str], columns: _Columns) -> Sample:
    card = "" if columns.card is None else row[columns.card].strip()
    percent = row[columns.percent]
    memory = row[columns.memory] if columns.memory is not None and columns.memory < len(row) else ""
    minute, second = _time(row[columns.time])
    return Sample(minute=minute, second=second, card=card, percent=_percent(percent), megabytes=_megabytes(memory))


@lru_cache(maxsize=16)
def _time(text: str) -> tuple[datetime, float]:
    """Returns the minute of a timestamp, and the seconds since it began."""
    if unix := _UNIX_TIME.fullmatch(text.strip()):
        seconds = float(f"{unix[1]}.{unix[2] or unix[3] or 0}")
        minute = datetime.fromtimestamp(seconds - seconds % 60, UTC)
        second = seconds % 60
    elif written := _TIME.fullmatch(text.strip().upper()):
        minute = _written_minute(written)
        second = float((written[6] or "0").replace(",", "."))
    else:
        is_date = re.match(r"\s*[0-9]{1,2}[-/.][0-9]{1,2}[-/.]", text)
        why = "; in any other order, day and month are ambiguous" if is_date else ", nor Unix seconds"
        raise Unreadable(f'"{text[:40]}" is not a date and time with the year first{why}')
    if minute.year not in YEARS:
        raise Unreadable(f'"{text[:40]}" is in the year {minute.year}')
    return minute, second


def _written_minute(match: re.Match[str]) -> datetime:
    if len(match[1]) <= 2:
        raise Unreadable(f'"{match[0][:40]}" has a short year, so year, month and day are ambiguous')
    try:
        year, month, day, hour, minute = map(int, match.groups()[:5])
        if match[7]:
            hour = hour % 12 + (12 if match[7] == "PM" else 0)
        zone = datetime.strptime(match[8], "%z").tzinfo if match[8] else UTC
        return datetime(year, month, day, hour, minute, tzinfo=zone).astimezone(UTC)
    except (ValueError, OverflowError):
        raise Unreadable(f'"{match[0][:40]}" is not a real date and time') from None


@lru_cache(maxsize=512)
def _percent(text: str) -> float | None:
    if _NO_READING.fullmatch(text.strip()):
        return None
    match = _PERCENT.fullmatch(text.strip())
    if not match:
        raise Unreadable(f'"{text[:40]}" is not a percentage')
    return min(100, float(match[1].replace(",", ".")))  # a driver's glitch counts as work, as it does in a sweep


@lru_cache(maxsize=512)
def _megabytes(text: str) -> int | None:
    """Memory only ever adds work, so an unreadable value is no reason to leave a line out."""
    match = _MEGABYTES.fullmatch(re.sub(r"[,. ](?=[0-9]{3}\b)", "", text.strip()))  # a spreadsheet groups thousands
    return int(match[1]) if match else None
