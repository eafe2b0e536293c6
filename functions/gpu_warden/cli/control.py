"""`snooze`, `pause`, `resume` and `restore`."""

from datetime import timedelta

from gpu_warden.core.parsing import Unreadable, parse_duration
from gpu_warden.core.policy import Control
from gpu_warden.core.tags import SNOOZE_UNTIL
from gpu_warden.core.units import DAY
from gpu_warden.engine.run import Run, now
from gpu_warden.operations.find import find
from gpu_warden.operations.requests import LONGEST_SNOOZE, confirmation, snooze
from gpu_warden.operations.restore import restore
from gpu_warden.store.control import write_control

from .connect import caller, find_deployment, session
from .options import Place, Selection
from .output import print_json, say
from .targets import each_stack, the_one_called


def set_snooze(selection: Selection, name: str, duration: str) -> int:
    try:
        span = parse_duration(duration, timedelta(0), LONGEST_SNOOZE)
    except Unreadable as cause:
        raise Unreadable(f'"{duration}" will not do: {cause}. For a date, use the tag {SNOOZE_UNTIL}.') from None
    with the_one_called(selection, name) as answers:
        ((location, (run, resource)),) = answers.by_location.items()
        until = snooze(run.deployment, resource, now() + span, caller(run.deployment), may_shorten=True)
        done = confirmation(run.deployment, resource, until) if span else f"The snooze of {resource.label} has ended."
    say(answers.about(location, done))
    return answers.finish()


def set_paused(selection: Selection, *, paused: bool) -> int:
    def change(run: Run) -> str:
        if paused or run.read_control().paused:  # a needless resume would void every warning
            write_control(run.deployment.table, Control(paused=paused, by=caller(run.deployment), at=now()))
        if paused:
            return (
                "Paused. Nothing is stopped, started or terminated. The next run restores endpoints' own autoscaling."
            )
        return "Resumed."

    with each_stack(selection, change) as answers:
        for location, done in answers.by_location.items():
            say(answers.about(location, done))
    return answers.finish()


def relaunch(place: Place, name: str, as_json: bool) -> None:
    run = Run(find_deployment(session(place)), ends=now() + DAY)
    old = find(run, name, terminated=True)
    new_id, blueprint = restore(run.deployment, old.id, caller(run.deployment))
    if as_json:
        print_json({"id": new_id, "restored_from": old.id, "volumes_to_attach": blueprint.surviving_volumes})
        return
    say(f"{old.label} is starting as {new_id}. It keeps its gpu-warden tags, so it is stopped again if left idle.")
    if blueprint.surviving_volumes:
        say(f"These volumes outlived it, and are yours to attach: {', '.join(blueprint.surviving_volumes)}.")
