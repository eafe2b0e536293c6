"""One digest from those of all stacks."""

from collections.abc import Iterator, Sequence

from gpu_warden.aws.clients import Json
from gpu_warden.core.formatting import dollars, plural
from gpu_warden.engine.run import WINDING_UP, Run, now
from gpu_warden.operations.digest import SAVED, post_once_a_day

from .spokes import ask, in_turns


def post_common_digest(run: Run) -> None:
    targets = run.deployment.settings.stack.targets
    post_once_a_day(run, f"gpu-warden digest: {plural(len(targets), 'stack')}", lambda: _parts(run))


def _parts(run: Run) -> dict[str, list[str]]:
    targets = run.deployment.settings.stack.targets
    seconds = (run.ends - WINDING_UP - now()).total_seconds()
    replies = ask(run, targets, handler="digest", detail={}, key="parts", seconds=seconds)
    most_expensive_first = sorted(replies.by_target.items(), key=lambda pair: -pair[1]["totals"].get("daily_rate", 0))

    def merged(heading: str) -> list[str]:
        lines = {
            target.location if heading == SAVED else target.label: digest["parts"].get(heading, ())
            for target, digest in most_expensive_first
        }
        return list(in_turns(lines))

    headings = (heading for digest in replies.by_target.values() for heading in digest["parts"])
    return {
        "In all": list(_in_all([digest["totals"] for digest in replies.by_target.values()], len(targets))),
        "Did not answer": replies.silent,
        **{heading: merged(heading) for heading in dict.fromkeys(headings)},
    }


def _in_all(totals: Sequence[Json], count: int) -> Iterator[str]:
    def total(key: str) -> float:
        return float(sum(one.get(key, 0) for one in totals))

    def of(key: str) -> str:
        """A stack may lack a figure that it could not read."""
        return f"in {sum(key in one for one in totals)} of {plural(count, 'stack')}"

    saved = f"{dollars(total('saved_day'))} in the last day and {dollars(total('saved_month'))} in 30"
    yield f"Saved {saved}, net, at list prices, {of('saved_day')}."
    if total("unpriced_hours"):
        yield f"Another {total('unpriced_hours'):,.0f} hours have no known price."
    hosts = plural(round(total("hosts")), "GPU host")
    yield f"{hosts} running now, at {dollars(total('daily_rate'), ' a day')} as far as prices are known, {of('hosts')}."
    if total("would_be_month"):
        yield f"Watch and dry runs would have saved another {dollars(total('would_be_month'))} in 30 days."
