"""Passing a click or a command to the stack that owns its resource. That stack checks who may do what."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import zip_longest

from gpu_warden.chat.lines import shorten
from gpu_warden.chat.slack.requests import Request, Signed
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings.stack import Target
from gpu_warden.engine.run import Run
from gpu_warden.operations.slack_app.requests import USAGE, checked, click_in, name_in, reply

from .spokes import LONGEST_SHOWN, Found, Lines, ask

FIND_SECONDS = 10
ANSWER_SECONDS = 25
UNSURE = "If you asked for a change, `/gpu-warden explain` shows whether it was made."
WITH_TARGET = "To choose an account: /gpu-warden status TARGET, or NAME@TARGET in place of NAME"


def relay(run: Run, signed: Signed) -> None:
    deployment = run.deployment
    request = checked(deployment, signed, once_as=f"hub {signed.signature}")  # its own stack shares the table
    if not request:
        return
    try:
        targets, unsearched = _addressed(run, request, signed)
    except Refused as refusal:
        reply(deployment, request, "all accounts", refusal.args)  # each is one line
        return
    replies = ask(run, targets, handler="react", detail=asdict(signed), expected=Lines, seconds=ANSWER_SECONDS)
    lines = {target.label: answer.lines for target, answer in replies.by_target.items()}
    if len(targets) == 1:
        unsure = [UNSURE] if replies.silent else []
        theirs = lines.get(targets[0].label, ())
        reply(deployment, request, targets[0].location, [*unsearched, *theirs, *replies.silent, *unsure])
    else:
        reply(deployment, request, "all accounts", [*replies.silent, WITH_TARGET, *_in_turns(lines)])


def _addressed(run: Run, request: Request, signed: Signed) -> tuple[Sequence[Target], list[str]]:
    """Returns whom to ask, and a line for each target that could not be searched."""
    stack = run.deployment.settings.stack
    if request.is_click:
        click = click_in(request)
        if target := stack.target_at(click.account, click.region):
            return [target], []
        raise Refused("That message does not name one of the hub's targets. Use /gpu-warden snooze NAME 2h instead.")
    if request.verb == "status":
        wanted = " ".join(request.words)
        try:
            return stack.targets_called(wanted) if wanted else stack.targets, []
        except Unreadable as cause:
            raise Refused(str(cause)) from None
    name, named = name_in(request, stack)
    if not name:
        raise Refused(*USAGE, WITH_TARGET)
    return (named, []) if len(named) == 1 else _owner(run, name, named or stack.targets, signed)


def _owner(run: Run, name: str, targets: Sequence[Target], signed: Signed) -> tuple[list[Target], list[str]]:
    detail = {**asdict(signed), "only_find": True}
    replies = ask(run, targets, handler="react", detail=detail, expected=Found, seconds=FIND_SECONDS)
    owners = [target for target, answer in replies.by_target.items() if answer.found]
    if len(owners) > 1:
        choices = " or ".join(f"{name}@{target.label}" for target in owners)
        raise Refused(f"The name {name} is in several accounts, so nothing was done. Say {choices}.", *replies.silent)
    if not owners:
        raise Refused(f"Nothing called {name} was found.", *replies.silent)
    return owners, [f"{line}\nAnything called {name} there is left as it is." for line in replies.silent]


def _in_turns(lines: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Every target's first line, then every second, so that a message which is cut short still has each one's first."""
    named = ([f"{source}: {shorten(line, LONGEST_SHOWN)}" for line in theirs] for source, theirs in lines.items())
    return (line for turn in zip_longest(*named) for line in turn if line)
