"""Why a group is left as it is. Each obstacle is a finding, and only the first that applies is sent."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from enum import StrEnum

from gpu_warden.core.facts.ec2 import manager_in, manager_of_its_group, other_schedulers
from gpu_warden.core.facts.membership import clusters_of
from gpu_warden.core.finding import Finding
from gpu_warden.core.hours import Hours
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.observation import require
from gpu_warden.core.policy import Policy
from gpu_warden.core.tags import HOURS, IDLE_AFTER, JOB, LOCAL_DISK, NEVER, ROLE, LocalData, Role, job_of
from gpu_warden.core.units import HOUR, MINUTE, dollars, some_of

from .decision import HOW_TO_OPT_IN, GroupObservation, Need
from .facts import IN_SERVICE, Group, Member

MEMBER_TAG = "member-tag"
MOST_NAMED = 40  # members, in one message
MOST_MISTAKES = 3
_GROUP_MANAGERS = {"k8s.io/cluster-autoscaler/": "Cluster Autoscaler", "elasticbeanstalk:": "Elastic Beanstalk"}
_THERE = "Scale it down there, and remove only the gpu-warden tag."


class Nightly(StrEnum):
    """The findings that are judged only outside a group's hours. They stay open through the day."""

    BLIND = "blind"
    NO_GPU = "no-gpu"
    OUT_OF_SERVICE = "out-of-service"
    PROTECTED = "protected"
    PREPAID = "prepaid"
    STUCK = "stuck"
    MEMBER_HOURS = "member-hours"
    LEAVES_VOLUMES = "leaves-volumes"
    MEMBER_SNOOZED = "member-snoozed"
    MEMBER_OPTED_OUT = "member-opted-out"
    IN_A_JOB = "in-a-job"
    KEEPS_ITS_DISK = "keeps-its-disk"
    SCALING_POLICY = "scaling-policy"
    SCHEDULED_ACTION = "scheduled-action"
    REFRESHING = "refreshing"
    CANNOT_LAUNCH = "cannot-launch"
    UNCHECKED = "unchecked"
    UNDONE = "undone"


def obstacle(code: str, reason: str, advice: str) -> Finding:
    return Finding(str(code), "is not scaled to zero", reason, advice)


def with_price(finding: Finding, observation: GroupObservation) -> Finding:
    """Names its members too, since they get no finding of their own."""
    ids = sorted(member.host.id for member in observation.members)
    if not ids:
        return finding
    price = dollars(observation.resource.hourly, " an hour at list price")
    return replace(finding, reason=f"{finding.reason} Its members ({price}): {some_of(ids, MOST_NAMED)}.")


def not_opted_in(observation: GroupObservation) -> Finding:
    """For a group of which only members are tagged. It has one code, so a refused look sends no second message."""
    reason = "Auto Scaling would replace a stopped member, so a gpu-warden tag on members does nothing."
    advice = f"{HOW_TO_OPT_IN} It then goes to zero outside them, which terminates its members with their disks."
    if manager := _manager(observation):
        advice = f"It is sized by {manager}. {_THERE}"
    if observation.failure:
        reason += f" The group could not be described: {observation.failure}"
        advice = f"Allow the rights in docs/permissions.md. {advice}"
    return obstacle("report-only", reason, advice)


def in_members_tags(observation: GroupObservation) -> Iterator[Finding]:
    """Yields one finding for all their mistakes, but for those that the group has passed on, and reports itself."""
    mistakes = {
        tag.why: member.host.id
        for member in observation.members
        for tag in member.policy.bad_tags
        if (observation.policy.role or member.has_a_role or not tag.mistake) and tag not in observation.policy.bad_tags
    }
    if mistakes:
        reason = " ".join(f"{member_id}: {why}" for why, member_id in list(mistakes.items())[:MOST_MISTAKES])
        advice = "Correct the tag, there and in whatever launches members. Until then the group stays up."
        yield Finding(MEMBER_TAG, "has a member with an unreadable tag", reason, advice)


def outside_it(observation: GroupObservation) -> Iterator[Finding]:
    """A host that has just been launched may not be listed yet."""
    if old := [member for member in observation.outsiders if observation.now >= member.host.booted + HOUR]:
        price = dollars(total(member.hourly for member in old), " an hour at list price")
        ids = some_of(sorted(member.host.id for member in old), MOST_NAMED)
        reason = f"These run under its name but are not its members, so nothing stops them ({price}): {ids}."
        yield Finding("outsiders", "has hosts outside it", reason, "Terminate them, or let its warm pool stop them.")


def in_its_set_up(observation: GroupObservation, group: Group) -> Iterator[Finding]:
    """Yields what shows in the listing, at any time of day."""
    hours = observation.policy.hours
    if manager := _manager(observation):
        yield obstacle("managed", f"It is sized by {manager}.", _THERE)
    for key, tool in other_schedulers(group.tags).items():
        yield obstacle("scheduler", f"It also carries the {key} tag of {tool}.", "Remove one of the two tags.")
    if observation.policy.role is Role.INFERENCE and group.tags[ROLE] != group.tags[ROLE].strip():
        yield obstacle("spaces", f"Its {ROLE} tag has spaces around it, which IAM does not trim.", "Remove them.")
    if not hours:
        yield obstacle("no-hours", "It has no hours of its own.", f"Tag it {HOURS} = Mon-Fri 08:00-20:00")
    elif hours.stop_only:
        yield obstacle("stop-only", "Its hours are stop-only, so nothing would bring it back.", "Remove stop-only.")
    elif not hours.spans:
        yield obstacle("always-open", "Its hours never close.", f"Shorten its {HOURS}, or remove its {ROLE} tag.")
    if group.has_warm_pool:
        yield obstacle("warm-pool", "It has a warm pool, which going to zero would fill.", "Delete the warm pool.")
    if suspended := " and ".join(sorted(group.suspended & {"Launch", "Terminate", "ScheduledActions"})):
        yield obstacle("suspended", f"It has {suspended} suspended.", f"Resume {suspended}.")


def in_its_members(observation: GroupObservation, group: Group) -> Iterator[Finding]:
    """Yields what keeps it from being judged by its readings."""
    for member_id, place in sorted(group.places.items()):
        if place.lifecycle != IN_SERVICE:
            reason = f"{member_id} is not in service, but {place.lifecycle}."
            yield obstacle(Nightly.OUT_OF_SERVICE, reason, "Put it back in service, or detach it.")
    for member in observation.members:
        if member.hardware and not member.hardware.gpus:
            reason = f"{member.host.id} is a {member.host.type}, which has no GPU to show whether it is in use."
            yield obstacle(Nightly.NO_GPU, reason, f"Remove the group's {ROLE} tag.")


def once_it_is_quiet(observation: GroupObservation, group: Group) -> Iterator[Finding]:
    """It asks for the details only if nothing that is already known holds the group up."""
    yield from in_members_tags(observation)
    yield from _in_tags("The group", observation.policy, group.tags.get(JOB, ""))
    for member in observation.members:
        if group.places[member.host.id].is_protected:
            reason = f"{member.host.id} is protected from scale-in."
            yield obstacle(Nightly.PROTECTED, reason, "Remove the protection when it is no longer needed.")
        yield from _in_a_member(member, observation.policy, observation.now)
    details = require(observation.details, Need.DETAILS)
    if details.failure:
        reason = f"What else sizes or protects it could not be read: {details.failure}"
        yield obstacle(Nightly.UNCHECKED, reason, "`gpu-warden doctor --deep` shows which right is missing.")
    if details.policies:
        reason = f"It is sized by its scaling policies: {some_of(details.policies)}."
        yield obstacle(Nightly.SCALING_POLICY, reason, "Lower its minimum and let them scale it in, or delete them.")
    if details.schedules:
        reason = f"It is sized by its scheduled actions: {some_of(details.schedules)}."
        yield obstacle(Nightly.SCHEDULED_ACTION, reason, "Let them take it to zero, or delete them.")
    if details.is_refreshing:
        yield obstacle(Nightly.REFRESHING, "An instance refresh is under way.", "Let it finish, or cancel it.")
    if details.missing:
        reason = f"It could not come back, because {details.missing} is no longer available."
        yield obstacle(Nightly.CANNOT_LAUNCH, reason, "Give it a launch template with an image that exists.")
    if details.protected:
        reason = f"Termination or stop protection is on for {some_of(details.protected)}."
        yield obstacle(Nightly.PROTECTED, reason, "Remove the protection when it is no longer needed.")
    if details.snoozed:
        yield _snoozed(details.snoozed)


def _in_a_member(member: Member, of_group: Policy, now: datetime) -> Iterator[Finding]:
    host, policy = member.host, member.policy
    if policy.role not in (Role.INFERENCE, of_group.role):
        reason = f"{host.id} is tagged {ROLE} = {host.tags.get(ROLE)}."
        yield obstacle(Nightly.MEMBER_OPTED_OUT, reason, "Remove that tag from it, and from what launches it.")
    if policy.dry_run and not of_group.why_dry_run:
        reason = f'{host.id} falls under the policy "{policy.named.name}", which is on a dry run.'
        yield obstacle(Nightly.MEMBER_OPTED_OUT, reason, "End that dry run.")
    if policy.snoozed_after(now):
        yield _snoozed([host.id])
    if (
        policy.hours
        and "hours" in policy.from_tags
        and of_group.hours
        and _opens_at_night(policy.hours, of_group.hours, now)
    ):
        reason = f"{host.id} has hours of its own, {policy.hours.text}, which are open while the group's are closed."
        yield obstacle(Nightly.MEMBER_HOURS, reason, f"Remove its {HOURS} tag, or give the group those hours.")
    if kept := [volume.id for volume in host.volumes if not volume.dies_with_host]:
        reason = f"Terminating {host.id} would leave {some_of(kept)} behind, attached to nothing and still billed."
        advice = "If they are disposable, set DeleteOnTermination on them and in its launch template."
        yield obstacle(Nightly.LEAVES_VOLUMES, reason, advice)
    if host.prepaid:
        reason = f"{host.id} runs in {host.prepaid}, billed whether or not it runs."
        yield obstacle(Nightly.PREPAID, reason, "Use it, or release the capacity.")
    cluster = next((cluster.name for cluster in clusters_of(host.tags)), "")
    yield from _in_tags(host.id, policy, job_of(host.tags) or cluster)


def _opens_at_night(own: Hours, of_group: Hours, now: datetime) -> bool:
    """Whether a member's hours reach into what is left of the group's night, or into its next."""
    start = (of_group.next_closing(now) if of_group.is_open(now) else None) or now
    return not own.closed_throughout(start, (of_group.next_opening(start) or start) - MINUTE)


def _in_tags(whose: str, policy: Policy, job: str) -> Iterator[Finding]:
    """The role `inference` calls the members' disks disposable, but a tag or a named policy can say otherwise."""
    if policy.idle_after == NEVER:
        reason = f"{whose} is never to be stopped, by its {IDLE_AFTER} tag or its policy."
        yield obstacle(Nightly.MEMBER_OPTED_OUT, reason, "Remove that, if it no longer holds.")
    if job.strip():
        reason = f"{whose} works with other hosts, in {job}."
        yield obstacle(Nightly.IN_A_JOB, reason, "Remove the job's or cluster's tag when that work is done.")
    if policy.local_data is not LocalData.ERASE and ("local_data" in policy.from_tags or policy.named.local_data):
        reason = f"{whose} asks to {policy.local_data} its local disk, and a terminated member's cannot be put back."
        yield obstacle(Nightly.KEEPS_ITS_DISK, reason, f"If its disks are disposable, tag it {LOCAL_DISK} = erase.")


def _snoozed(ids: Sequence[str]) -> Finding:
    advice = "It can go to zero when the snooze ends. To keep it up without this message, snooze the group."
    return obstacle(Nightly.MEMBER_SNOOZED, f"A snooze holds for {some_of(ids)}.", advice)


def _manager(observation: GroupObservation) -> str:
    managers = []
    if group := observation.group:
        managers += [group.operator, manager_in(group.tags)]
        managers += [name for start, name in _GROUP_MANAGERS.items() for key in group.tags if key.startswith(start)]
    for host in (member.host for member in observation.members):
        managers += [manager_of_its_group(host.tags), "an AWS service" if host.operator_managed else ""]
    return next(filter(None, managers), "")
