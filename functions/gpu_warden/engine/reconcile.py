"""The safety protocol, for every kind of resource: evaluate, warn, act, report, release."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from gpu_warden.core.decision import Decided

from .act import act
from .claim import ClaimedRecord, release_all
from .evaluate import Evaluation, evaluate
from .kind import ActingKind, Listed, ResourceKind
from .notify import notify, send_direct_messages
from .run import Run


def reconcile(
    run: Run, kind: ResourceKind[Listed, Any, Decided, Any], only: Collection[str] | None = None
) -> Evaluation[Listed, Decided]:
    """Returns the decisions as they ended."""
    evaluation = evaluate(run, kind, only, acting=True)
    claims = []
    for decision in evaluation.decisions:
        record = evaluation.records.get(decision.resource.id) or kind.records.new(decision.resource)
        claims.append(ClaimedRecord(run, kind, record, decision))
    steps = kind.steps() if isinstance(kind, ActingKind) else {}

    def due() -> list[ClaimedRecord[Decided]]:
        return [claim for claim in claims if claim.decision.provisional or claim.decision.action in steps]

    # Warnings come first, but may take only part of the time if there is something to do.
    until = run.share(fraction=0.2) if due() else None
    for_owners = notify(run, claims, until, more_to_come=sum(claim.decision.action.is_capped for claim in due()))
    if isinstance(kind, ActingKind):
        act(run, kind, due(), evaluation.listed)
    for_owners += notify(run, claims)
    if run.chat_is_down:
        for claim in claims:
            claim.decision = claim.decision.after_chat_outage()
    release_all(run, claims)
    send_direct_messages(run, for_owners)
    unsaved = {claim.id for claim in claims if claim.record.state != claim.decision.state}
    return replace(evaluation, decisions=[claim.decision for claim in claims], unsaved=unsaved)
