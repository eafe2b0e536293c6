"""The one remedy that is counted for a host."""

from dataclasses import replace
from datetime import datetime
from statistics import fmean

from gpu_warden.core.money.audit import OPTED_IN, IdleStops, Market, Remedy
from gpu_warden.core.money.usage import PERIOD, Usage, spell_lengths
from gpu_warden.core.settings import Idle
from gpu_warden.core.tags import HOST_ROLES, HOURS, ROLE, value_of
from gpu_warden.core.units import DAY, HOUR, dollars, format_duration, plural
from gpu_warden.operations.backtest.model.replay import TOLERABLE_PERCENT

from .idle_stops import Guess, is_one_run, other_work
from .moves import WORKING, Moves, has_opted_in

STRAY_SHARE = 0.03  # of its hours. Less than this is not even one night a week, and so no habit.
SOME_TRAFFIC = 0.01  # MB/s, which is more than a host's own agents send
FEWEST_BURSTS = 8
SHORT_BURST = 3 * PERIOD
LIGHT_USE = 15  # percent


def host_remedy(usage: Usage, stops: IdleStops | None, market: Market, limits: Idle, end: datetime) -> Remedy | None:
    """Stops and a smaller type overlap, so the one that saves more counts. Spot and a commitment come after both."""
    moves = Moves(usage, market, limits.gpu_percent, end)
    stopping = stopping_remedy(usage, stops, limits)
    starved = _starved(usage, limits)
    smaller = [moves.stranded(), moves.oversized()] if not starved or _is_light(usage, limits) else []
    move = _best(*smaller)
    if stopping and stops and stops.hours >= STRAY_SHARE * usage.hours:
        return _best(stopping, move if move and move.is_move else None)
    if stops and stops.why_never:
        stopping = None
    if other := move or starved or _serving(usage, limits):
        return _best(other, stopping if stopping and stopping.monthly else None, moves.mixed_spot())
    return _best(stopping, moves.spot() or moves.commitment()) or _with_its_peers(usage)


def stopping_remedy(usage: Usage, stops: IdleStops | None, limits: Idle) -> Remedy | None:
    """Its saving is the backtest's for the same days."""
    if not (stops and stops.hours):
        return None
    if stops.why_never:
        return _never_stopped(usage, stops)
    share = f"{stops.hours:,.1f} of its {usage.hours:,.1f} hours"
    evidence = f"Its GPUs average {usage.percent:.0f}%, and our rules would have had it off for {share}. "
    evidence += stops_in_words(stops.count, stops.regretted)
    if has_opted_in(usage):
        return Remedy(OPTED_IN if stops.is_due else "opted in", f"{evidence} It has already opted in.", monthly=0)
    if serving := _serving(usage, limits):
        return serving
    hosts = "every host of its job" if usage.has_peers else "it"
    action = f"Tag {hosts} {ROLE} = dev, and add {HOURS} to have it started each morning."
    remedy = Remedy("idle dev host", evidence, action)
    if story := forgotten(usage, limits):
        action = f"Tag it {ROLE} = training. It is then stopped, and later snapshotted and terminated."
        remedy = Remedy("forgotten run", f"{story} {evidence}", action if stops.may_be_terminated else remedy.action)
    action = _how_to_scale_down(usage) if usage.obstacle else remedy.action
    return replace(remedy, action=action, monthly=stops.monthly, is_by_stops=True)


def _never_stopped(usage: Usage, stops: IdleStops) -> Remedy:
    """It has no saving, since our rules would make none."""
    cost = "" if stops.monthly is None else f", which cost {dollars(stops.monthly, ' a month')} at list price"
    evidence = f"It was idle for {stops.hours:,.1f} of its {usage.hours:,.1f} hours{cost}."
    action = f"No tag would stop it, since {stops.why_never}. Ask its owner whether it needs those hours."
    return Remedy("idle, but never stopped", evidence, action)


def _with_its_peers(usage: Usage) -> Remedy | None:
    evidence = f"Its GPUs average {usage.percent:.0f}%. It works together with other hosts, and may be needed by them."
    return Remedy("part of a job", evidence) if usage.has_peers and (usage.percent or 0) < WORKING else None


def _how_to_scale_down(usage: Usage) -> str:
    if not usage.group:
        return f"Scale it down in {usage.obstacle}."
    return (
        "Either give the group a scaling policy that removes idle members, which is what the saving is for. "
        f"Or, with no such policy, tag the group {ROLE} = inference with {HOURS}. "
        "That saves only the hours outside them, and terminates its members with their disks."
    )


def stops_in_words(count: int, regretted: int) -> str:
    words = f"Of {plural(count, 'stop')}, {regretted:,} would have been needed again within 30 minutes."
    is_tolerable = 100 * regretted <= TOLERABLE_PERCENT * count
    return words if is_tolerable else f"{words} `gpu-warden backtest` tries longer idle windows."


def guessed_remedy(usage: Usage, guess: Guess) -> Remedy | None:
    """It has no saving, since nothing is stopped on these signs."""
    signs = "CPU, network, disk and GPU power" if guess.has_power else "CPU, network and disk"
    seen = "Its GPU metrics have only just begun." if usage.peak else "It has no GPU metrics."
    hours = f"{guess.stops.hours:,.1f} idle and {guess.busy_hours:,.1f} busy, of its {usage.hours:,.1f} hours"
    evidence = f"{seen} Its {signs} suggest {hours}."
    action = f"That is from EC2's own metrics, on which nothing is stopped. {how_to_measure(usage)}"
    if guess.stops.hours and guess.is_idle_now:
        return Remedy("probably idle", evidence, action)
    if guess.stops.hours and guess.stops.hours >= STRAY_SHARE * usage.hours:
        return Remedy("probably used part-time", evidence, action)
    if guess.busy_hours < usage.hours / 2:
        return None
    if guess.has_idle_gpus:
        return Remedy("probably CPU work only", f"{evidence} Its GPUs draw hardly any power.", action)
    return Remedy("probably in use", evidence, action)


def how_to_measure(usage: Usage) -> str:
    role = value_of(usage.resource.tags, ROLE)
    if usage.peak:
        return "Run the audit again once the agent has a day of readings."
    if usage.hardware and usage.hardware.maker not in ("", "NVIDIA"):
        return "Ask its owner, since only NVIDIA's cards can be measured."
    if usage.host and usage.host.is_windows:
        return "Ask its owner, since the CloudWatch agent does not measure GPUs on Windows."
    if usage.obstacle:
        return "To measure it, add the CloudWatch agent to the image that it starts from."
    if role in HOST_ROLES:
        return "It has opted in, so `gpu-warden doctor` says why its GPUs' use is not reported."
    return f"To measure it, tag it {ROLE} = watch: the stack then installs the CloudWatch agent, and stops nothing."


def _best(*remedies: Remedy | None) -> Remedy | None:
    """The first wins a tie."""
    return max(filter(None, remedies), key=lambda remedy: remedy.monthly or 0, default=None)


def forgotten(usage: Usage, limits: Idle) -> str:
    """Tells of one long run with nothing since, on a host that still runs. Otherwise it returns nothing."""
    runs = spell_lengths(at for at, value in usage.peak if value >= WORKING)
    if not (usage.is_running and is_one_run(runs)) or (ran := max(runs) * PERIOD) < 4 * HOUR:
        return ""
    rested = next((number for number, point in enumerate(reversed(usage.peak)) if point.value >= limits.gpu_percent), 0)
    if rested * PERIOD < DAY:
        return ""
    return f"It worked for {format_duration(ran)}, and has been idle for {format_duration(rested * PERIOD)} since."


def _serving(usage: Usage, limits: Idle) -> Remedy | None:
    """Its pauses look like a forgotten host's, but people do not work in all four quarters of the day."""
    if not usage.activity:
        return None
    worked = [at for at, value in usage.peak if value >= limits.gpu_percent]
    called = {at for at, rate in usage.activity.network if rate >= SOME_TRAFFIC}.intersection(worked)
    bursts = spell_lengths(worked)
    if (usage.percent or 0) < LIGHT_USE:
        is_around_the_clock = len({at.hour // 6 for at in called}) == 4
    else:  # a long job also runs through a night, but not through nearly all of them, with short bursts between
        is_around_the_clock = len({(at.date(), at.hour // 6) for at in called}) >= 0.9 * usage.history / (6 * HOUR)
        bursts = [length for length in bursts if length * PERIOD <= SHORT_BURST]
    if not is_around_the_clock or len(bursts) < FEWEST_BURSTS:
        return None
    evidence = f"Its GPUs average {usage.percent:.0f}%, in bursts and with network traffic around the clock."
    step = f"scale it down in {usage.obstacle}" if usage.obstacle else f"tag it {ROLE} = dev"
    risk = "It may be serving requests, and a stop would cut off its callers."
    return Remedy("may be serving", evidence, risk if has_opted_in(usage) else f"{risk} If nobody calls it, {step}.")


def _is_light(usage: Usage, limits: Idle) -> bool:
    """Any GPU work keeps a core or two busy. With most cores free, low use more likely means a small job."""
    cores = [point.value for point in usage.activity.cpu] if usage.activity else []
    spare = bool(cores and usage.hardware and fmean(cores) < usage.hardware.vcpus / 2)
    return spare and (usage.percent or 0) >= limits.gpu_percent


def _starved(usage: Usage, limits: Idle) -> Remedy | None:
    """It has no figure, since nothing shows how much faster it could be, or what a CPU host would need."""
    waiting = [at for at, value in usage.peak if value < WORKING]
    share = len(other_work(usage, limits).intersection(waiting)) / len(usage.peak) if waiting else 0
    if share < 0.4:
        return None
    evidence = f"For {share:.0%} of the time its GPUs are under {WORKING}% while CPU, network or disk are busy."
    return Remedy("starved GPU", evidence, "Fix the data loader, or move that step to a CPU host.")
