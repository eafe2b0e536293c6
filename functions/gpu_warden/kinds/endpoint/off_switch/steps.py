"""Carrying out a deletion, and each step of making an endpoint again."""

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, is_lasting
from gpu_warden.core.verdict import Verdict

from ..autoscaling import AutoScaling
from ..rules.decision import EndpointDecision, RemakeStep
from .calls import OffSwitch, refused_because
from .rules.definition import scaling_to_restore, variants_to_restore
from .rules.remaking import not_made


def delete(account: Account, decision: EndpointDecision) -> None:
    account.service(OffSwitch).delete(decision.resource.name)


def take_remake_step(account: Account, decision: EndpointDecision) -> EndpointDecision:
    """The next look sees what came of it, and SageMaker's event prompts one."""
    switch = account.service(OffSwitch)
    name = decision.resource.name
    deletion = decision.state.deletion
    assert deletion and deletion.remake
    if decision.remake_step is RemakeStep.CREATE:
        try:
            accepted = switch.create(name, deletion.definition)
        except FAILURES as error:
            if decision.observation.is_uninstalling or not is_lasting(error):
                raise
            return not_made(decision, deletion, refused_because(error), for_hours=deletion.remake.for_hours)
        decision = decision.with_state(deletion=deletion.with_remake(accepted=accepted))
    elif decision.remake_step is RemakeStep.DISCARD:
        switch.delete(name)
    elif decision.remake_step is RemakeStep.RESIZE:
        switch.resize(name, variants_to_restore(deletion.definition, decision.observation))
        decision = decision.with_state(deletion=deletion.with_remake(resized=True))
    else:
        for part in scaling_to_restore(deletion, decision.observation):
            account.service(AutoScaling).put_back(part)
    return decision.without_refusal().keep(Verdict.STARTING, decision.reason)
