"""Deleting the snapshots whose promised date has come."""

from collections import defaultdict

from gpu_warden.core.ec2 import Host, Snapshot
from gpu_warden.core.history import Entry, Event
from gpu_warden.core.policy import resolve_policy
from gpu_warden.engine.evaluate import Evaluation
from gpu_warden.engine.run import Run, now
from gpu_warden.store.checkpoints import INSTALLED, read_checkpoint

from .kind import HostKind
from .rules.decision import HostDecision
from .rules.retirement import has_expired
from .snapshots import Snapshots


def expire_snapshots(run: Run, evaluation: Evaluation[Host, HostDecision]) -> None:
    deployment = run.deployment
    if deployment.settings.dry_run or not run.has_time():
        return
    keep = deployment.settings.training.keep_snapshots
    snapshots = deployment.service(Snapshots).ours()
    installed = read_checkpoint(deployment.table, INSTALLED) if snapshots else None
    expired: dict[str, list[Snapshot]] = defaultdict(list)
    for snapshot in snapshots:
        record = evaluation.records.get(snapshot.host_id)
        is_from_an_earlier_stack = installed and snapshot.began < installed
        if not record or is_from_an_earlier_stack or snapshot.host_id in evaluation.unjudged:
            continue
        host = record.resource
        if has_expired(snapshot, record.state, keep, now()) and not (
            resolve_policy(host.tags, deployment.settings, now(), instance_type=host.type).dry_run
        ):
            expired[host.id].append(snapshot)
    for host_id, due in expired.items():
        with run.isolated(host_id):
            its = deployment.service(Snapshots).of(host_id) if run.has_time() else []
            if its and all(one.is_tagged and one.status != "pending" for one in its):
                for snapshot in due:
                    with run.isolated(snapshot.id):
                        _delete(run, snapshot)


def _delete(run: Run, snapshot: Snapshot) -> None:
    deployment = run.deployment
    if not run.has_time() or run.read_control().for_kind(HostKind.name, now()).paused:
        return
    record = deployment.service(HostKind).records.get(snapshot.host_id)  # a `restore` may just have put its date off
    if not (record and has_expired(snapshot, record.state, deployment.settings.training.keep_snapshots, now())):
        return
    if deployment.service(Snapshots).delete(snapshot):
        reason = f"{snapshot.id} expired."
        deployment.history.add(Entry(at=now(), event=Event.SNAPSHOT_DELETED, resource=record.resource, reason=reason))
