"""`stop_stuck_after`: stopping a host that has long been hung, or has used only its CPU."""

from dataclasses import replace
from datetime import datetime
from math import inf
from typing import NamedTuple

from gpu_warden.core.facts.signals import Activity, Point, Series, Signal, activity_signals, gpu_signal
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.idleness import Quiet, idle_since
from gpu_warden.core.units import MINUTE, format_duration

from ...model.decision import HostDecision
from ...model.observation import HUNG_AFTER, STARVED_AFTER, HostObservation, Need
from ...model.state import StopCause
from ...stop.rules.warning import stop_when_warned
from .stuck import NO_TRAFFIC_PERCENT, PINNED_PERCENT, STARVED, as_hung, as_starved


class Stuck(NamedTuple):
    since: datetime
    is_hung: bool  # if not, it uses only its CPU


def judge_stuck(decision: HostDecision) -> HostDecision | None:
    """None unless it is due. Every reading of the whole time must be there, as for idleness."""
    observation = decision.observation
    limit = decision.policy.stop_stuck_after
    stuck = _stuck(observation) if limit and observation.hardware else None
    if not (limit and stuck):
        return None
    since = max(stuck.since, decision.policy.job_started or stuck.since)
    lead = max(limit - decision.policy.warn_before, HUNG_AFTER)
    if decision.now - since < lead:
        return None
    if (warned := decision.state.warned) and since + lead > warned.at:
        decision = decision.cancel_warning("It was not stuck throughout its warning.")
    so_far = decision.now - since
    if stuck.is_hung:  # the finding goes on, in case the stop cannot follow
        decision = as_hung(decision)
        how = f"Its GPUs have been at 100% with no memory traffic for {format_duration(so_far)}."
    else:
        decision = as_starved(decision) if so_far >= STARVED_AFTER else decision.keep_finding_open(STARVED)
        how = f"For {format_duration(so_far)} its GPUs have been idle while its CPU was busy."
    reason = f'{how} The policy "{decision.policy.named.name}" stops such hosts after {format_duration(limit)}.'
    decision = replace(decision, evidence={"stuck_minutes": round(so_far / MINUTE)})
    return stop_when_warned(decision.falling_due(reason, cause=StopCause.STUCK))


def _stuck(observation: HostObservation) -> Stuck | None:
    """The short readings come first, since they rule most hosts out."""
    recent = require(observation.recent_gpu, Need.RECENT_GPU)
    if _since(observation, _pinned(observation, recent)):
        traffic = require(observation.memory_traffic, Need.MEMORY_TRAFFIC)
        if not _since(observation, memory_traffic_signal(observation, traffic)):
            return None
        whole = require(observation.stuck_readings, Need.STUCK_READINGS)
        since = _since(
            observation, _pinned(observation, whole.gpu), memory_traffic_signal(observation, whole.memory_traffic)
        )
        return Stuck(since, is_hung=True) if since else None
    thresholds = observation.policy.thresholds
    if _since(observation, gpu_signal(recent, thresholds)):
        if not _since(observation, _busy_cpu(observation, require(observation.activity, Need.ACTIVITY))):
            return None
        whole = require(observation.stuck_readings, Need.STUCK_READINGS)
        since = _since(observation, gpu_signal(whole.gpu, thresholds), _busy_cpu(observation, whole.activity))
        return Stuck(since, is_hung=False) if since else None
    return None


def _since(observation: HostObservation, *signals: Signal) -> datetime | None:
    """Since when none of them has reached its threshold or had a gap. None if one does so now."""
    spell = idle_since(signals, observation.host.booted, observation.now)
    return spell.since if isinstance(spell, Quiet) and not spell.busy_now else None


def _pinned(observation: HostObservation, gpu: Series) -> Signal:
    dips = [Point(at, value=float(percent < PINNED_PERCENT)) for at, percent in gpu.points]
    return replace(gpu_signal(replace(gpu, points=dips), observation.policy.thresholds), threshold=1)


def memory_traffic_signal(observation: HostObservation, traffic: Series) -> Signal:
    return replace(
        gpu_signal(traffic, observation.policy.thresholds), name="GPU memory traffic", threshold=NO_TRAFFIC_PERCENT
    )


def _busy_cpu(observation: HostObservation, activity: Activity) -> Signal:
    """Only its busy readings, so that two quiet ones in a row count as a gap."""
    cpu, *_ = activity_signals(observation.own_activity(activity), observation.policy.thresholds)
    return replace(cpu, series=replace(cpu.series, points=cpu.work()), threshold=inf)
