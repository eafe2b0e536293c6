"""`snooze`, `pause`, `resume`, `restore` and `delete-snapshots`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

import typer

from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Snapshot
from gpu_warden.core.parsing import parse_duration, validating
from gpu_warden.core.resource import INSTANCE_ID
from gpu_warden.core.tags import SNOOZE_UNTIL
from gpu_warden.core.units import MINUTE, plural
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.notify import announce_pauses
from gpu_warden.engine.run import Run
from gpu_warden.operations.control.kept_snapshots import delete_snapshots
from gpu_warden.operations.control.pause import LONGEST_PAUSE, pause, resume
from gpu_warden.operations.control.restore import restore
from gpu_warden.operations.control.snooze import LONGEST_SNOOZE, confirmation, snooze
from gpu_warden.operations.shared.find import NotFound, find, find_host

from ..accounts.connect import caller, find_deployment, session
from ..accounts.targets import each_stack, find_by_name, other_targets
from ..input.options import Place, Selection
from ..render.data import print_json
from ..render.output import print_parts, say, warn


def set_snooze(selection: Selection, name: str, duration: str) -> int:
    advice = f"For a date, use the tag {SNOOZE_UNTIL}, or in Kubernetes the annotation gpu-warden/snooze-until."
    with validating(f'"{duration}"', advice):
        span = parse_duration(duration, timedelta(0), LONGEST_SNOOZE)
    with find_by_name(selection, name) as answers:
        ((location, (run, resource)),) = answers.by_location.items()
        until = snooze(run.deployment, resource, now() + span, caller(run.deployment), may_shorten=True)
        done = confirmation(run.deployment, resource, until) if span else f"The snooze of {resource.label} has ended."
    say(answers.about(location, done))
    return answers.finish()


def begin_pause(selection: Selection, duration: str, only: Sequence[str]) -> int:
    with validating(f'"{duration}"'):
        until = now() + parse_duration(duration, MINUTE, LONGEST_PAUSE) if duration else None

    def change(deployment: Deployment) -> list[str]:
        return pause(deployment, only=only, until=until, by=caller(deployment))

    has_endpoints = not only or "endpoint" in {word.removesuffix("s") for word in only}
    return _switch(selection, change, note="The next run restores endpoints' own autoscaling." if has_endpoints else "")


def end_pause(selection: Selection, only: Sequence[str]) -> int:
    return _switch(selection, lambda deployment: resume(deployment, only=only, by=caller(deployment)))


def _switch(selection: Selection, change: Callable[[Deployment], list[str]], note: str = "") -> int:
    def work(run: Run) -> list[str]:
        lines = change(run.deployment)
        with run.isolated("Slack"):  # whoever may pause need not be allowed to read the Slack secret
            if announce_pauses(run):
                return lines
        return [*lines, "Slack has not been told yet. The next sweep does that."]

    with each_stack(selection, work) as answers:
        for location, lines in answers.by_location.items():
            for line in lines:
                say(answers.about(location, line))
    if note:
        say(note)
    if answers.is_many:
        done = len(answers.by_location)
        say(f"Done in {done} of {plural(done + len(answers.failures), 'stack')}.", "bold")
    print_parts(other_targets(selection, answers))
    return answers.finish()


def relaunch(place: Place, name: str, as_json: bool, as_type: str, subnet: str) -> None:
    run = Run.for_command(find_deployment(session(place)))
    old_id = _terminated(run, name)
    relaunched = restore(run.deployment, old_id, caller(run.deployment), as_type, subnet)
    new_id, blueprint, has_local_files, label, failed = relaunched
    if failed:
        names = ", ".join(failed)
        warn(f"{names} failed, so the earlier snapshots are used. They may lack the host's very last writes.")
    if as_json:
        print_json({"id": new_id, "restored_from": old_id, "volumes_to_attach": blueprint.surviving_volumes})
    tell = warn if as_json else say
    hardware = run.deployment.instance_types.hardware_of(as_type)
    if hardware and not hardware.gpus:
        tell(
            f"{label} is starting as {new_id}, on demand. {as_type} has no GPU, so stop it yourself when you are done."
        )
    else:
        tell(f"{label} is starting as {new_id}, on demand. It keeps its tags, so it is stopped again if left idle.")
    if blueprint.tpm:
        tell("Its TPM is a new one, since AWS lets nobody copy a TPM.")
    if blueprint.boot_mode == "uefi" and not blueprint.uefi_data:
        tell("Its UEFI variables were not recorded. If it had Secure Boot, that is off until you enrol its keys again.")
    if not blueprint.public_address:
        tell("It has no public address, since none was seen on the old host. To give it one, attach an Elastic IP.")
    if not blueprint.tenancy:
        tell("An earlier release recorded neither its tenancy nor its metadata service. It has the VPC's tenancy.")
        tell("Its metadata service is off, and its role needs that. To turn it on:")
        tell(f"aws ec2 modify-instance-metadata-options --instance-id {new_id} --http-endpoint enabled")
    if has_local_files:
        tell(f"The files of its local disk come back by themselves. To wait for them: gpu-warden start {new_id}")
    if blueprint.surviving_volumes:
        tell(f"These volumes still exist, and you can attach them again: {', '.join(blueprint.surviving_volumes)}.")


def discard_snapshots(place: Place, name: str, *, yes: bool) -> None:
    run = Run.for_command(find_deployment(session(place)))
    host_id = _terminated(run, name)

    def agrees(snapshots: Sequence[Snapshot]) -> bool:
        for snapshot in snapshots:
            say(f"{snapshot.id}: {snapshot.gigabytes:,.0f} GiB, from {snapshot.began:%Y-%m-%d}")
        what = f"{plural(len(snapshots), 'snapshot')} of {host_id}"
        return yes or typer.confirm(f"Delete {what}? It cannot be restored after that.")

    deleted = delete_snapshots(run.deployment, host_id, caller(run.deployment), agrees)
    say(f"Deleted {', '.join(snapshot.id for snapshot in deleted)}.")


def _terminated(run: Run, name: str) -> str:
    """Returns the id of a host that we terminated, or else of a live one by that name."""
    if INSTANCE_ID.fullmatch(wanted := name.strip().lower()):
        return wanted
    try:
        return find(run, name, terminated=True).id
    except NotFound:
        with suppress(NotFound):
            return find_host(run.deployment, name).id
        raise
