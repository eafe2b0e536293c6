"""Running a job, saving its results, and marking the host."""

import re
import signal
import sys
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from gpu_warden.aws.clients import Clients
from gpu_warden.aws.instances import Instances
from gpu_warden.clock import now
from gpu_warden.core.refused import Refused
from gpu_warden.core.tags import FINISHED, Marker, Outcome
from gpu_warden.core.units import DAY, MINUTE, SECOND, plural
from gpu_warden.on_host.metadata import metadata_is_disabled

from ..accounts.connect import session
from ..input.options import Place
from ..input.times import duration_of
from ..render.errors import EXPECTED, explained
from ..render.output import warn
from .child import run_child
from .folder import Upload, parse_upload
from .resuming import note_left_whole, resume
from .saving import Moment, Saver, save
from .this_host import ThisHost, has_interruption_notice, is_on_instance_store, this_host
from .while_running import WhileRunning

FAILURES_SHOWN = 10
SAVE_EVERY = 10 * MINUTE  # with --resume
NO_HOST = "Instance metadata does not answer, so there is no host to mark. A container needs a hop limit of 2."
_SIGNAL = r"(-s\s+)?-?(SIG)?(USR[12]|TERM|INT|HUP)"
_KILL_OF_NOBODY = rf"kill(\s+({_SIGNAL}|-\d+))?"  # what is left when the user's own shell fills in $GPU_WARDEN_PID
_ONLY_A_SIGNAL = re.compile(rf"\s*({_SIGNAL}|{_KILL_OF_NOBODY})\s*", re.IGNORECASE)


class RunOptions(NamedTuple):
    saves: Sequence[str]
    save_every: str | None
    resume: bool
    resume_from: int | None
    on_interruption: str | None
    discard_local: bool
    mark: bool


def run_and_mark(place: Place, command: Sequence[str], options: RunOptions) -> int:
    uploads = list(dict.fromkeys(map(parse_upload, options.saves)))
    every = duration_of("--save-every", options.save_every, SECOND, DAY) if options.save_every is not None else None
    _check(place, command, uploads, options)
    host = _marked_as_running(place) if options.mark else None
    savers = [Saver(upload) for upload in uploads]

    def sign_in() -> Clients:
        return Clients(session(place))

    if options.resume:  # if the last save cannot be fetched, the job must not begin anew
        clients = sign_in()
        for saver in savers:
            saver.rounds.s3 = clients.s3
        resume(savers, options.resume_from)
    needs_notice = not options.mark and bool(uploads or options.on_interruption)
    beside = WhileRunning(
        savers,
        sign_in,
        every=every or (SAVE_EVERY if options.resume else None),
        hook=options.on_interruption,
        is_on_ec2=bool(this_host() if needs_notice else host),
    )
    try:
        ending = run_child(command, on_start=beside.begin)
    except OSError as error:
        warn(f"{command[0]} could not be run: {error.strerror}. Nothing is marked.")
        return 127 if isinstance(error, FileNotFoundError) else 126
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a dropped connection must not end the upload
    was_at_rest = beside.end()
    if ending.interrupted and not beside.was_interrupted():
        if host or uploads:
            warn("Interrupted, so nothing more is uploaded, and nothing is marked.")
        for saver in savers if was_at_rest or not ending.status else ():
            note_left_whole(saver)
        return ending.status
    if savers and not save(savers, sign_in, Moment.FAILED if ending.status else Moment.SUCCEEDED, was_at_rest):
        for saver in () if ending.status else savers:
            note_left_whole(saver)
    if not _report(savers, host, is_resumable=options.resume):
        return ending.status or 1
    try:
        if host:
            outcome = Outcome.FAILED if ending.status or ending.cut_short else Outcome.SUCCEEDED
            _mark(place, host, _unless_interrupted(outcome, beside.was_interrupted()))
    except EXPECTED as error:
        warn(f"This host is not marked. {explained(error)}")
        return ending.status or 1
    return ending.status


def mark_alone(place: Place, outcome: str) -> None:
    word = outcome.strip().lower()
    if word not in (Outcome.SUCCEEDED, Outcome.FAILED):
        raise Refused(f'"{outcome}" is neither succeeded nor failed.')
    if not (host := this_host()):
        raise Refused(NO_HOST)
    _mark(place, host, _unless_interrupted(Outcome(word), has_interruption_notice()))


def _unless_interrupted(outcome: Outcome, was_interrupted: bool) -> Outcome:
    """Many trainers save a checkpoint at the notice, and then exit with 0."""
    if outcome is Outcome.FAILED or not was_interrupted:
        return outcome
    warn("AWS has announced a Spot interruption, so this job does not count as a success.")
    return Outcome.FAILED


def _check(place: Place, command: Sequence[str], uploads: Sequence[Upload], options: RunOptions) -> None:
    """What would lose results is refused before the job, not found after it."""
    if "--" not in sys.argv and re.search(r"(^| )--save[ =]\S+=s3://", " ".join(command)):
        raise Refused("--save comes after the command here. Put it first, and -- before the command.")
    if (options.resume or options.save_every) and not uploads:
        raise Refused("--save-every and --resume need a --save DIR=s3://BUCKET/PREFIX.")
    if _ONLY_A_SIGNAL.fullmatch(options.on_interruption or ""):
        raise Refused("--on-interruption needs a whole command, in single quotes: 'kill -USR1 $GPU_WARDEN_PID'")
    if options.resume and any(upload.overlaps(other) for upload, other in combinations(uploads, 2)):
        raise Refused("With --resume, each --save needs a prefix of its own, and none may lie inside another.")
    if options.mark and not options.discard_local and not uploads and is_on_instance_store(Path.cwd()):
        raise Refused(
            f"{Path.cwd()} is on instance store, which a stop erases. Give --save DIR=s3://... or --discard-local."
        )
    if uploads and not session(place).get_credentials():
        raise Refused("There are no AWS credentials for --save. Give this host a role, or give --profile.")


def _marked_as_running(place: Place) -> ThisHost | None:
    """An earlier job's marker would have the host terminated under this one's results.

    It is overwritten, not deleted: IAM can limit CreateTags to the caller's own instance, but perhaps not DeleteTags.
    """
    host = this_host()
    try:
        if host:
            _mark(place, host, Outcome.RUNNING)
        elif not metadata_is_disabled():
            warn(NO_HOST)
    except EXPECTED as error:
        warn(f"If an earlier job marked this host, that marker is still there. {explained(error)}")
    return host


def _report(savers: Sequence[Saver], host: ThisHost | None, *, is_resumable: bool) -> bool:
    """Whether all is saved. Nothing is said until all has been tried, since writing to a dead connection can block."""
    for saver in savers:
        if saver.count:
            warn(f"Uploaded {plural(saver.count, 'file')} to {saver.whereabouts}")
        for file, error in saver.failures[:FAILURES_SHOWN]:
            warn(f"The upload of {file} failed, so nothing is marked. {explained(error)}")
        if more := saver.failures[FAILURES_SHOWN:]:
            warn(f"{plural(len(more), 'more file')} of {saver.upload.source} failed too.")
        if saver.untidy:
            warn(f"Old rounds in {saver.upload.address()} are not deleted. {explained(saver.untidy)}")
        if is_resumable and saver.rounds.of_other_runs:
            warn(f"Another run saved to {saver.upload.address()} too. --resume takes one, so give each its own prefix.")
    complete = not any(saver.failures for saver in savers)
    if host and not complete:
        warn(f"The host will still be stopped when idle. Save the results soon, or: gpu-warden snooze {host.id} 4h")
    return complete


def _mark(place: Place, host: ThisHost, outcome: Outcome) -> None:
    marker = Marker(outcome, now())
    clients = Clients(session(place._replace(region=place.region or host.region)))
    Instances(clients).tag(host.id, {FINISHED: str(marker)})
    if outcome is not Outcome.RUNNING:
        warn(f"Marked {host.id}: {marker}")
