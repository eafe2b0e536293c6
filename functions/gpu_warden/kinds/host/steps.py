"""The calls behind each action on a host, and what is stored before and after each."""

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, code_of, describe
from gpu_warden.aws.snapshots import Snapshots
from gpu_warden.core.decision import Action
from gpu_warden.core.refused import Refused
from gpu_warden.engine.kind import Overtaken, Step, stop_step

from .check.lazy import copy_bucket, host_check
from .disk.rules.copies import confirm_deletion, deletion_refused
from .disk.rules.putting_back import confirm_put_back, end_put_back, intend_put_back
from .disk.rules.saving import confirm_save, intend_save
from .model.answers import RestoreResult
from .model.decision import HostDecision
from .model.state import SavedCopy, Termination
from .resize.calls import TypeChange
from .resize.rules.changes import confirm_resize, intend_resize, resize_failed, why_too_small
from .start.launcher import Launcher
from .start.rules import intend_start, turn_of
from .stop.power import HostPower
from .stop.rules.stops import HOST_STOPS
from .training.blueprint import read_blueprint
from .training.rules.retirement import confirm_snapshot, confirm_termination, final_snapshots, intend_snapshot


class HostSteps:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._power = account.service(HostPower)
        self._snapshots = account.service(Snapshots)

    def by_action(self) -> dict[Action, Step[HostDecision]]:
        return {
            Action.SAVE: Step(intend=intend_save, call=self._save),
            Action.PUT_BACK: Step(intend=intend_put_back, call=self._put_back),
            Action.DELETE_COPY: Step(call=self._delete_copies),
            Action.STOP: stop_step(HOST_STOPS, lambda decision: self._power.stop(decision.host)),
            Action.START: Step(intend=intend_start, call=self._start),
            Action.RESIZE: Step(intend=intend_resize, call=self._resize),
            Action.SNAPSHOT: Step(intend=intend_snapshot, call=self._snapshot),
            Action.TERMINATE: Step(intend=self._intend_termination, call=self._terminate),
        }

    def _save(self, decision: HostDecision) -> HostDecision:
        return confirm_save(decision, command=host_check(self._account).begin_save(decision))

    def _put_back(self, decision: HostDecision) -> HostDecision:
        """A refusal is a failed try. Stored as a refusal, it would hold the next stop up for a day."""
        host = decision.host
        copies = decision.state.copies_to_put_back(host.booted)
        try:
            for copy in copies:
                if not SavedCopy.is_address_of(host.id, copy.address):
                    copy_bucket(self._account).hand_over(copy.address, host.id)
            return confirm_put_back(decision, command=host_check(self._account).begin_restore(host, copies))
        except FAILURES as error:
            failure = f"AWS refused: {describe(error).rstrip('.')}"
            is_starting = code_of(error) == "InvalidInstanceId"
            return end_put_back(decision, RestoreResult(ended=decision.now, failure=failure, has_run=not is_starting))

    def _delete_copies(self, decision: HostDecision) -> HostDecision:
        for copy in decision.doomed:
            try:
                copy_bucket(self._account).delete(copy.address)
                decision = confirm_deletion(decision, copy)
            except FAILURES as error:
                decision = deletion_refused(decision, describe(error))
        return decision

    def _start(self, decision: HostDecision) -> HostDecision:
        try:
            Launcher(self._account, decision.host).start(decision.policy.fallback_types, turn_of(decision))
        except Refused:
            raise Overtaken from None
        return decision

    def _resize(self, decision: HostDecision) -> HostDecision:
        change = TypeChange(self._account, decision.host)
        try:
            change.call_off() if why_too_small(decision) else change.follow_tag()
        except (Refused, *FAILURES) as error:
            return resize_failed(decision, describe(error))
        return confirm_resize(decision)

    def _snapshot(self, decision: HostDecision) -> HostDecision:
        return confirm_snapshot(decision, self._snapshots.take(decision.host))

    def _intend_termination(self, decision: HostDecision) -> HostDecision:
        assert decision.state.retirement and decision.observation.snapshots
        by_volume = final_snapshots(decision.host, decision.state.retirement, decision.observation.snapshots)
        completed = {
            volume: next(snapshot.id for snapshot in tries if snapshot.status == "completed")
            for volume, tries in by_volume.items()
        }
        stop = decision.state.stop
        blueprint = read_blueprint(self._account.clients, decision.host, completed, bool(stop and stop.was_public))
        kept_until = decision.now + decision.snapshot_life if decision.snapshot_life else None
        termination = Termination(
            at=decision.now,
            reason=decision.reason,
            blueprint=blueprint,
            kept_until=kept_until,
            boot=decision.host.booted,
        )
        return decision.with_state(termination=termination)

    def _terminate(self, decision: HostDecision) -> HostDecision:
        """Readings come late, so a host that runs to its end gets one more snapshot, which completes without it."""
        last_snapshots = [] if decision.host.is_down else self._snapshots.take(decision.host)
        self._power.terminate(decision.host)
        return confirm_termination(decision, last_snapshots)
