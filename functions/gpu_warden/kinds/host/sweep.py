"""The main duty: look at hosts, warn, stop, retire and start them, and tidy up afterwards."""

from collections.abc import Collection

from gpu_warden.aws.clients import FAILURES, code_of
from gpu_warden.core.ec2 import Power
from gpu_warden.core.formatting import format_duration
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.resource import Resource
from gpu_warden.engine.claim import ClaimedRecord, close
from gpu_warden.engine.notify import notify
from gpu_warden.engine.run import Run, log, now
from gpu_warden.store.checkpoints import INSTALLED, read_checkpoint
from gpu_warden.store.control import read_control

from .follow_up import FollowUps
from .kind import Survey, survey
from .rules.alarm import IdleAlarm, Otherwise, wanted_alarm
from .rules.decision import Action
from .rules.retirement import has_expired
from .rules.state import HostState
from .steps import CALLS, HostCase, perform

CAPPED = (Action.STOP, Action.TERMINATE)


def sweep(run: Run) -> None:
    found, cases = _attend(run, None)
    with run.isolated("snapshots"):
        _expire_snapshots(run, found)
    with run.isolated("alarms"):
        _keep_alarms(run, found, None)
    run.counts["Sweeps"] = 1
    run.counts["IdleHosts"] = sum(_is_long_idle(case) for case in cases)


def look_at(run: Run, host_ids: Collection[str], follow_ups: FollowUps | None = None) -> None:
    found, cases = _attend(run, host_ids)
    for case in cases:
        if follow_ups and case.decision.action is Action.WARN and (warned := case.decision.state.warned):
            with run.isolated(case.id):
                follow_ups.book(case.id, warned.deadline)
    # Most state changes are of hosts that have nothing to do with us.
    if ours := {*found.records, *(case.id for case in cases if case.decision.observation.policy.role)}:
        with run.isolated("alarms"):
            _keep_alarms(run, found, ours)


def _attend(run: Run, only: Collection[str] | None) -> tuple[Survey, list[HostCase]]:
    found, records = survey(run, only), run.deployment.hosts
    cases = [
        ClaimedRecord(run, records, found.records.get(one.resource.id) or records.new(one.resource), one)
        for one in found.decisions
    ]
    due = sorted(
        (case for case in cases if case.decision.action in CALLS),
        key=lambda case: -(case.decision.resource.hourly or 0),
    )
    # Speaking first shows whether Slack is there, which a stop depends on. It may take only part of the time.
    notify(
        run,
        cases,
        until=run.share(0.2) if due else None,
        more_to_come=sum(case.decision.action in CAPPED for case in due),
    )
    _act(run, due, found)
    notify(run, cases)
    close(run, cases)
    return found, cases


def _act(run: Run, due: list[HostCase], found: Survey) -> None:
    fleet = {decision.resource.id: decision.observation.host for decision in found.decisions}
    allowed, until = run.deployment.settings.max_actions_per_sweep, run.share(0.7)
    for case in due:
        capped = case.decision.action in CAPPED
        if held := _holdup(run, capped, allowed) or ("" if run.has_time(until) else "this run is out of time"):
            log.info("Due, but left for the next sweep: %s.", held, extra={"resource": case.id})
            continue
        with run.isolated(case.id):
            perform(case, fleet)
        allowed -= capped and not case.decision.state.refusal  # hosts that AWS refuses must not use up the cap


def _holdup(run: Run, capped: bool, allowed: int) -> str:
    if capped and run.slack_is_down:
        return "Slack is unreachable"
    return "max_actions_per_sweep is used up" if capped and allowed <= 0 else ""


def _is_long_idle(case: HostCase) -> bool:
    minutes, decision = case.decision.evidence.get("idle_minutes"), case.decision
    return (
        isinstance(minutes, int)
        and minutes > 60
        and decision.observation.host.power is Power.RUNNING
        and not decision.state.stop
    )


def _expire_snapshots(run: Run, found: Survey) -> None:
    deployment, keep = run.deployment, run.deployment.settings.training.keep_snapshots
    if deployment.settings.dry_run or not run.has_time():
        return
    snapshots = deployment.snapshots.ours()
    installed = read_checkpoint(deployment.table, INSTALLED) if snapshots else None
    for snapshot in (one for one in snapshots if not installed or one.began >= installed):  # not an earlier stack's
        record = found.records.get(snapshot.host_id) or deployment.hosts.new(Resource(snapshot.host_id))
        state: HostState = record.state
        if snapshot.host_id in found.unjudged or not has_expired(snapshot, state, keep, now()):
            continue
        if not run.has_time() or read_control(deployment.table).paused:
            return
        with run.isolated(snapshot.id):
            try:
                deployment.snapshots.delete(snapshot)
            except FAILURES as error:
                # An image needs it, or it is gone already.
                if code_of(error) in ("InvalidSnapshot.InUse", "InvalidSnapshot.NotFound"):
                    continue
                raise
            reason = f"{snapshot.id} had been kept for {format_duration(keep)}."
            deployment.history.add(Entry(now(), Event.SNAPSHOT_DELETED, record.resource, reason))


def _keep_alarms(run: Run, found: Survey, only: Collection[str] | None) -> None:
    """Last of all, since CloudWatch takes three a second and sweeps work without them."""
    if not run.has_time():
        return
    alarms, until = run.deployment.idle_alarms, run.share(0.5)
    existing = alarms.existing(only)
    wanted = {decision.resource.id: wanted_alarm(decision.observation) for decision in found.decisions}
    alarms.delete(
        [
            host
            for host in existing.keys() - found.unjudged
            if wanted.get(host, Otherwise.NO_ALARM) is Otherwise.NO_ALARM
        ]
    )
    lacking = {host: one for host, one in wanted.items() if isinstance(one, IdleAlarm) and existing.get(host) != one}
    for done, (host, alarm) in enumerate(lacking.items()):
        if not run.has_time(until):
            log.info("Out of time for alarms: %d are left to the next run.", len(lacking) - done)
            return
        with run.isolated(host):
            alarms.put(host, alarm)
