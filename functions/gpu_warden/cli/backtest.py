"""`backtest`."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from gpu_warden.core.formatting import format_duration, plural
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import LONGEST_WINDOW, SHORTEST_WINDOW
from gpu_warden.core.units import MINUTE
from gpu_warden.kinds.host.rules.backtest import TOLERABLE_PERCENT, HostHistory, Tally, recommend, replay
from gpu_warden.kinds.host.rules.smi_log import read_log
from gpu_warden.operations.backtest import read_pasts

from .connect import account, local_settings
from .options import Place
from .output import money, number, print_json, say, table, warn
from .progress import Progress
from .times import duration_of

WINDOWS = ("15m", "30m", "1h", "2h")
LONGEST_LINE = 100_000


class Source(NamedTuple):
    place: Place
    logs: Sequence[Path]
    hourly: float | None


def show_backtest(source: Source, windows: Sequence[str], config: Path | None, as_json: bool) -> None:
    settings = local_settings(config)
    tallies = dict.fromkeys(sorted(map(_window, windows or WINDOWS)), Tally())
    hosts = 0
    left_out = []
    with _pasts(source, settings) as pasts, Progress("Replaying hosts") as progress:
        for past in pasts:  # one host in memory at a time
            if past.series.points:
                hosts += 1
                tallies = {window: one + replay(past, window, settings) for window, one in tallies.items()}
            else:
                left_out.append(past.name)
            progress.advance(1)
    if not hosts:
        raise Refused(
            "No host that could be stopped has GPU metrics in CloudWatch. Try --log with nvidia-smi's output."
        )
    signals = ["gpu"] if source.logs else ["gpu", "cpu", "network", "disk"]
    if as_json:
        rows = [_data(window, tally, hosts) for window, tally in tallies.items()]
        best = recommend(tallies)
        only_window = rows[0] if len(rows) == 1 else {}
        common = {
            "hosts": hosts,
            "left_out": left_out,
            "signals": signals,
            "recommended": format_duration(best) if best else None,
            "windows": rows,
        }
        print_json(only_window | common)
    else:
        _print(tallies, hosts, left_out, bool(source.logs))


def _print(tallies: dict[timedelta, Tally], hosts: int, left_out: list[str], from_logs: bool) -> None:
    say(f"With the tag gpu-warden = dev on {plural(hosts, 'host')}:", "bold")
    table(
        [
            "Idle after",
            ">Stops",
            ">GPU-hours saved",
            ">Of fully idle time",
            ">Of all idle time",
            ">Saved at list price",
            ">Needed again within 30m",
        ],
        (
            (
                format_duration(window),
                tally.stops,
                number(tally.recovered_gpu_hours, places=1),
                number(tally.recovered_percent, "%", places=1),
                number(tally.recovered_percent_of_all, "%", places=1),
                money(_dollars(tally, hosts)),
                f"{tally.regretted} ({tally.regretted_percent:.1f}%)",
            )
            for window, tally in tallies.items()
        ),
    )
    if len(tallies) > 1 and (best := recommend(tallies)):
        good = tallies[best].regretted_percent <= TOLERABLE_PERCENT
        why = (
            f"the shortest with which at most {TOLERABLE_PERCENT}% of stopped hosts were needed again soon"
            if good
            else "with which the fewest stopped hosts were needed again soon"
        )
        say(f'Recommended: idle_after = "{format_duration(best)}", {why}.', "bold")
    _print_denominators(next(iter(tallies.values())))
    if from_logs:
        say("Logs show only GPU use. On AWS, busy CPU, network or disk would prevent some of these stops.")
    if unpriced := next(iter(tallies.values())).unpriced_hosts:
        advice = " Give one with --hourly." if from_logs else ""
        say(f"No price is known for {plural(unpriced, 'host')}.{advice}")
    if left_out:
        say(f"Left out, for lack of metrics or because they are never stopped: {', '.join(left_out)}.")


def _print_denominators(tally: Tally) -> None:
    rest = tally.all_idle_gpu_hours - tally.idle_gpu_hours
    say(f"Of {tally.all_idle_gpu_hours:,.1f} idle GPU-hours, {tally.idle_gpu_hours:,.1f} were on a fully idle host.")
    if rest >= 0.1:
        say(
            f"The other {rest:,.1f} were on a host with other work. A stop cannot save those, but a smaller host could."
        )
    if tally.rollup_hosts:
        say(
            f"For {plural(tally.rollup_hosts, 'host')} only the busiest card is known, "
            "so more GPU-hours may have been idle, and the share of all idle may be lower."
        )


def _window(text: str) -> timedelta:
    return duration_of("--idle-after", text, SHORTEST_WINDOW, LONGEST_WINDOW)


@contextmanager
def _pasts(source: Source, settings: Settings) -> Iterator[Iterator[HostHistory]]:
    if source.logs:
        yield (_logged(path, source.hourly, settings) for path in dict.fromkeys(source.logs))
    else:
        with account(source.place, settings) as aws:
            yield read_pasts(aws)


def _logged(path: Path, hourly: float | None, settings: Settings) -> HostHistory:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            log = read_log(_lines(file), idle_percent=settings.idle.gpu_percent)
    except UnicodeDecodeError:
        raise Unreadable(
            f"{path}: it is not UTF-8 text. Save it as UTF-8, or name it .gz if it is compressed."
        ) from None
    except (Unreadable, gzip.BadGzipFile, EOFError, zlib.error) as cause:
        raise Unreadable(f"{path}: {cause}") from None
    for caveat in log.caveats:
        warn(f"{path}: {caveat}.")
    return HostHistory(
        name=path.name,
        gpus=log.gpus,
        series=log.series,
        hourly=hourly,
        memory_total=log.memory_total,
        idle_cards=log.idle_cards,
    )


def _lines(file: TextIO) -> Iterator[str]:
    """Only the start of a very long one, such as the block of NUL bytes that a crash leaves."""
    while line := file.readline(LONGEST_LINE):
        yield line
        while line and not line.endswith("\n"):
            line = file.readline(LONGEST_LINE)


def _dollars(tally: Tally, hosts: int) -> float | None:
    return None if tally.unpriced_hosts == hosts else tally.dollars


def _data(window: timedelta, tally: Tally, hosts: int) -> dict[str, Any]:
    return {
        "idle_after_minutes": round(window / MINUTE),
        "stops": tally.stops,
        "regretted": tally.regretted,
        "unpriced_hosts": tally.unpriced_hosts,
        "idle_gpu_hours": round(tally.idle_gpu_hours, 2),
        "recovered_gpu_hours": round(tally.recovered_gpu_hours, 2),
        "recovered_percent": round(tally.recovered_percent, 2),
        "all_idle_gpu_hours": round(tally.all_idle_gpu_hours, 2),
        "recovered_percent_of_all": round(tally.recovered_percent_of_all, 2),
        "rollup_hosts": tally.rollup_hosts,
        "regretted_percent": round(tally.regretted_percent, 2),
        "dollars": _dollars(tally, hosts),
    }
