"""A run over snapshots, which follows the run over hosts. It makes no call until some host's date has come."""

from typing import Any

from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Retaining
from gpu_warden.core.record import Record
from gpu_warden.engine.evaluate import Evaluation
from gpu_warden.engine.reconcile import reconcile
from gpu_warden.engine.run import Run
from gpu_warden.store.records import Records


def expire_snapshots(run: Run, hosts: Records[Any], evaluation: Evaluation[Any, Any]) -> None:
    judged = (record for host_id, record in evaluation.records.items() if host_id not in evaluation.unjudged)
    due = {record.resource.id: record for record in judged if _is_due(run, record)}
    if due and run.has_time():
        from .kind import SnapshotKind

        for decision in reconcile(run, SnapshotKind(run.deployment, hosts, due)).decisions:
            if decision.failure:
                run.fail(decision.resource.id, decision.failure)


def _is_due(run: Run, host: Record[Retaining]) -> bool:
    retention = host.state.retention
    return retention is not None and retention.ends(run.deployment.settings.training.keep_snapshots) <= now()
