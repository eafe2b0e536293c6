"""Opting resources in: choosing them, working out their tags, and writing those."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, describe
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import GROUP_PREFIX, plain_group_in
from gpu_warden.core.hours import DAY_MINUTES
from gpu_warden.core.parsing import DASHES, suggest
from gpu_warden.core.policy import Policy, resolve_policy
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import HOURS, IDLE_AFTER, OWNER, ROLE, Role, is_silenced, value_of
from gpu_warden.engine.capabilities.enroller import Enroller, EnrollOptions
from gpu_warden.kinds import all_enrollers, class_of
from gpu_warden.operations.shared.find import is_called


@dataclass(frozen=True)
class Enrolment:
    enroller: Enroller
    resource: Resource
    tags: dict[str, str]  # only those that change
    note: str = ""

    def apply(self) -> str:
        """Returns AWS's refusal, if there is one."""
        try:
            self.enroller.tag(self.resource, self.tags)
        except FAILURES as error:
            return f"{self.resource.label} was not tagged: {describe(error)}"
        return ""


def enrolments(account: Account, names: Sequence[str], filters: Sequence[str], asked: EnrollOptions) -> list[Enrolment]:
    pairs = [text.partition("=") for text in filters]
    if not (names or pairs) or not all(key.strip() and value.strip() for key, _, value in pairs):
        raise Refused("Name what to enroll: ids, or a filter such as --tag team=vision.")
    in_order = sorted(all_enrollers(account, asked), key=lambda enroller: enroller.only_by_name)
    enrollers = [enroller for enroller in in_order if names or not enroller.only_by_name]
    *nouns, last = (enroller.noun for enroller in enrollers)
    nothing = f"No {', '.join(nouns)} or {last} in {account.clients.region}"
    known: list[Enrolment] = []
    for enroller in enrollers:  # each only if a name is still unknown
        if not names or not all(_called(known, name) for name in names):
            known += [Enrolment(enroller, resource, {}) for resource in _candidates(enroller, names)]
    wanted = " and ".join(filters)
    chosen = {}
    for plan in [_only(known, name, nothing) for name in names] or known:
        if names and (pointer := plan.enroller.instead(plan.resource)):
            raise Refused(f"Nothing was written. {plan.resource.id}: {pointer}")
        if all(value_of(plan.resource.tags, key) == value.strip().lower() for key, _, value in pairs):
            chosen[plan.resource.id] = plan
        elif names:
            raise Refused(f"{plan.resource.label} does not have {wanted}. Give names or a filter, not both.")
    if not chosen:
        raise Refused(f"{nothing} has {wanted}.")
    return [_enrolment(plan.enroller, plan.resource) for plan in chosen.values()]


def next_steps(applied: Sequence[Enrolment]) -> Iterator[str]:
    opted_in = (plan.enroller for plan in applied if ROLE in plan.tags and not is_silenced(plan.tags))
    for enroller in dict.fromkeys(opted_in):
        yield from enroller.next_steps()


def _candidates(enroller: Enroller, names: Sequence[str]) -> list[Resource]:
    """Whoever may not list groups still hears that a name is misspelt."""
    try:
        return enroller.candidates()
    except FAILURES:
        if enroller.only_by_name and not any(name.strip().lower().startswith(GROUP_PREFIX) for name in names):
            return []
        raise


def _enrolment(enroller: Enroller, resource: Resource) -> Enrolment:
    """A role that someone has chosen already, `off` included, changes only if another is asked for."""
    if pointer := enroller.instead(resource):
        return Enrolment(enroller, resource, {}, pointer)
    options = enroller.options
    role = options.role or resource.tags.get(ROLE) or enroller.roles[0]
    hours, note = _hours(enroller, resource)
    idle_after = options.idle_after if _takes_idle_after(enroller, role.strip().lower()) else None
    asked = {ROLE: role.lower(), HOURS: hours, IDLE_AFTER: idle_after, OWNER: options.owner}
    tags = {key: value.strip() for key, value in asked.items() if value and value.strip() != resource.tags.get(key)}
    policy = resolve_policy(
        {**resource.tags, **tags},
        enroller.account.settings,
        now(),
        instance_type=resource.type,
        roles=enroller.roles,
        needs_own_hours=not enroller.sees_idleness,
        idle_section=enroller.account.settings.endpoints if Role.INFERENCE in enroller.roles else None,
    )
    if policy.problem:
        raise Refused(f"Nothing was written. {resource.label}: {policy.problem}")
    if not policy.role and not options.role:
        return Enrolment(enroller, resource, {}, "Someone opted it out; --role overrides that.")
    return Enrolment(enroller, resource, tags, " ".join(filter(None, (note, *_surprises(enroller, resource, policy)))))


def _takes_idle_after(enroller: Enroller, role: str | None) -> bool:
    """A kind that serves has an idle window only with the role dev."""
    return enroller.sees_idleness or (Role.INFERENCE in enroller.roles and role == Role.DEV)


def _surprises(enroller: Enroller, resource: Resource, policy: Policy) -> Iterator[str]:
    options = enroller.options
    if is_silenced(resource.tags) and policy.role:
        yield "Someone had opted it out, and --role overrides that."
    elif (old := value_of(resource.tags, ROLE)) and policy.role and old != policy.role:
        yield f"Its role was {old}."
    if options.idle_after and not _takes_idle_after(enroller, policy.role):
        yield "--idle-after does not apply to notebooks, nor to endpoints that are not dev."
    yield from enroller.surprises(resource, policy)
    if policy.ignores_its_hours:
        yield "Its idle-after is never, so its hours do not apply."
    if policy.named.name:
        hours = f", with the hours {policy.hours.text}" if policy.hours and "hours" not in policy.from_tags else ""
        yield f'The policy "{policy.named.name}" matches it{hours}.'
    spans = policy.hours.spans if options.hours and policy.hours else ()
    if any(opens % DAY_MINUTES + closes - opens > DAY_MINUTES for opens, closes in spans):
        yield "Its hours run past midnight; times are on the 24-hour clock."


def _hours(enroller: Enroller, resource: Resource) -> tuple[str, str]:
    options = enroller.options
    if options.hours:  # in the only form that SageMaker's tags allow
        windows = re.sub(r"\s*;\s*|(?<=:\d\d)\s*,\s*", " / ", options.hours.translate(DASHES))
        return re.sub(r"\s*,\s*", "+", re.sub(r"(?i)\s*[,/]\s*(?=stop[-_ ]only)", " ", windows)), ""
    if not options.translate or HOURS in resource.tags:
        return "", ""
    return enroller.translated_hours(resource)


def _called(known: Sequence[Enrolment], name: str) -> list[Enrolment]:
    """Members often have their group's name, which then means the group."""
    wanted = name.strip().lower()
    called = (plan for plan in known if is_called(plan.resource, wanted))
    return [plan for plan in called if plain_group_in(plan.resource.tags).lower() != wanted]


def _only(known: Sequence[Enrolment], name: str, nothing: str) -> Enrolment:
    found = _called(known, name)
    if not found:
        hint = suggest(name, (plan.resource.label for plan in known))
        kind = class_of(name.strip().lower())
        raise Refused(f"{nothing} is called {name}{hint}. {kind.how_to_opt_in if kind else ''}".strip())
    if len(found) > 1:
        raise Refused(f"{name} could mean {' or '.join(plan.resource.id for plan in found)}. Give one of those.")
    return found[0]
