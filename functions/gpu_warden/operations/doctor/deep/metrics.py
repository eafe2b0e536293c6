"""How late hosts' metrics arrive, and whether an idle host's own background work is below the thresholds."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import chain
from statistics import median

from gpu_warden.aws.host_metrics import HostMetrics
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Power
from gpu_warden.core.facts.signals import EC2_PERIOD, GPU_PERIOD, Signal, activity_signals, gpu_signal
from gpu_warden.core.finding import Finding
from gpu_warden.core.policy import Policy
from gpu_warden.core.units import DAY, HOUR, MINUTE, format_duration, plural
from gpu_warden.engine.evaluate import evaluate
from gpu_warden.engine.run import Run
from gpu_warden.kinds.host.kind import HostKind

MOST_HOSTS = 200  # the most expensive
FIRST_METRICS_WITHIN = 20 * MINUTE
LONGEST_WINDOW = 12 * HOUR  # only a day is read
LASTING = 2 * HOUR  # with idle GPUs for less than this, the rest may be a step of a job
_SETTINGS = {"CPU": "cpu_cores", "network": "network_mb_per_s", "disk": "disk_mb_per_s"}
_check = partial(Finding, "metrics")


def check_metrics(run: Run) -> Iterator[Finding]:
    deployment = run.deployment
    end = now()
    hosts = [
        (decision.host, hardware, decision.policy)
        for decision in evaluate(run, deployment.service(HostKind)).decisions
        if decision.policy.role and (hardware := decision.observation.hardware) and hardware.gpus
        if decision.host.power is Power.RUNNING and decision.host.booted < end - FIRST_METRICS_WITHIN
    ]
    if not hosts:
        yield _check("metrics", "Not checked: no opted-in GPU host has run for 20 minutes.", is_note=True)
        return
    if len(hosts) > MOST_HOSTS:
        yield _check("metrics", f"Only the {MOST_HOSTS} most expensive hosts were checked.", is_note=True)
        hosts = hosts[:MOST_HOSTS]
    metrics = deployment.service(HostMetrics)
    gpus = metrics.find_gpu({host.id: hardware.gpus for host, hardware, _ in hosts}, end - DAY, end)
    others = metrics.activity({host.id: host.vcpus or hardware.vcpus for host, hardware, _ in hosts}, end - DAY, end)
    signals = {
        host.id: [gpu_signal(gpus[host.id], policy.thresholds), *activity_signals(others[host.id], policy.thresholds)]
        for host, _, policy in hosts
    }
    for name in ("GPU", "CPU"):
        yield _lateness(name, [signal for signal in chain(*signals.values()) if signal.name == name], end)
    for host, _, policy in hosts:
        gpu, *rest = signals[host.id]
        yield from _at_rest(f"idle load of {host.label}", policy, gpu, rest)


def _lateness(signal_name: str, signals: Sequence[Signal], end: datetime) -> Finding:
    name = f"delay of {signal_name} metrics"
    ages = [signal.age(signal.series.points[-1], end) for signal in signals if signal.series.points]
    if not ages:
        return _check(name, "None arrived in the last day.", "Correct what doctor says about each host.")
    limit = signals[0].max_age
    usual = format_duration(median(age / MINUTE for age in ages) * MINUTE)
    found = f"On {plural(len(ages), 'host')}, the newest reading is usually {usual} old, and at most "
    found += f"{format_duration(max(ages))}. The limit is {format_duration(limit)}."
    if max(ages) <= limit:
        return _check(name, found)
    return _check(name, found, "A host with older metrics is never stopped. If most are late, report it as a bug.")


def _at_rest(name: str, policy: Policy, gpu: Signal, others: Sequence[Signal]) -> Iterator[Finding]:
    """A host is stopped only after a window in which every signal is low, so its quietest window must be one."""
    if policy.idle_after > LONGEST_WINDOW:
        yield _check(name, f"Not checked: its idle_after is over {format_duration(LONGEST_WINDOW)}.", is_note=True)
        return
    window = format_duration(policy.idle_after)
    periods = policy.idle_after // EC2_PERIOD
    idle = {at for at, percent in gpu.series.points if percent < gpu.threshold}
    floors = {signal.name: floor for signal in others if (floor := _lowest_peak(signal, idle, periods)) is not None}
    if "CPU" not in floors:
        why = f"its GPUs had no idle {window} in the last day" if gpu.series.points else "it has no GPU metrics"
        yield _check(name, f"Not checked: {why}.", is_note=True)
        return
    for signal in others:
        floor = floors.get(signal.name, 0)
        found = f"In its quietest {window} with idle GPUs, {signal.name} use peaked at {floor:.2f}{signal.unit}."
        found += f" Idle means below {signal.threshold:g}{signal.unit}."
        if floor >= signal.threshold:
            fix = f"If that was not real work, end what runs in the background, or raise {_setting(signal, policy)}."
            found += " So it does not count as idle."
            is_lasting = len(idle) * GPU_PERIOD >= LASTING
            yield (_check(name, found, fix) if is_lasting else _check(name, f"{found} {fix}", is_note=True))
        elif signal.name == "CPU":
            yield _check(name, found)


def _setting(signal: Signal, policy: Policy) -> str:
    key = _SETTINGS[signal.name]
    return f'{key} in the policy "{policy.named.name}"' if getattr(policy.named, key) else f"idle.{key}"


def _lowest_peak(signal: Signal, gpu_is_idle: set[datetime], periods: int) -> float | None:
    """Returns the lowest peak of any window of that many periods in which the GPUs were idle."""
    minutes = [step * GPU_PERIOD for step in range(EC2_PERIOD // GPU_PERIOD)]
    values = {at: value for at, value in signal.series.points if all(at + minute in gpu_is_idle for minute in minutes)}
    windows = ({start + step * EC2_PERIOD for step in range(periods)} for start in values)
    return min((max(values[at] for at in window) for window in windows if values.keys() >= window), default=None)
