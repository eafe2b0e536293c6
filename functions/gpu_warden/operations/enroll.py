"""Opting hosts, endpoints and notebooks in: choosing them, working out their tags, and writing those."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, describe
from gpu_warden.aws.gpu_hosts import gpu_hosts
from gpu_warden.core.ec2 import FLEET_ID, manager_in
from gpu_warden.core.hours import DAY_MINUTES
from gpu_warden.core.parsing import DASHES, Unreadable, suggest
from gpu_warden.core.policy import Policy, resolve_policy
from gpu_warden.core.resource import HOST_PREFIX, WORKLOAD_PREFIX, Resource
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import (
    ENDPOINT_ROLES,
    HOST_ROLES,
    HOURS,
    IDLE_AFTER,
    JOB,
    OWNER,
    ROLE,
    Role,
    is_silenced,
    value_of,
)
from gpu_warden.engine.run import now
from gpu_warden.kinds.endpoint.endpoints import Endpoints
from gpu_warden.kinds.endpoint.rules.facts import PREFIX as ENDPOINT
from gpu_warden.kinds.host.rules.custodian import OFFHOURS, translate
from gpu_warden.kinds.host.rules.instance_scheduler import SCHEDULE
from gpu_warden.kinds.host.rules.membership import clusters_of
from gpu_warden.kinds.host.scheduler_table import SchedulerTable
from gpu_warden.kinds.notebook.notebooks import Notebooks
from gpu_warden.kinds.notebook.rules import APP, INSTANCE, NOTEBOOK_ROLES

from .refused import Refused


@dataclass(frozen=True)
class EnrollOptions:
    role: str | None = None
    hours: str | None = None
    idle_after: str | None = None
    owner: str | None = None
    translate: bool = True
    schedule_table: str | None = None


@dataclass(frozen=True)
class Enrolment:
    resource: Resource
    tags: dict[str, str]  # only those that change
    note: str = ""

    @property
    def is_new_host(self) -> bool:
        return ROLE in self.tags and not is_silenced(self.tags) and self.resource.id.startswith(HOST_PREFIX)


def candidates(account: Account, names: Sequence[str], filters: Sequence[str]) -> list[Resource]:
    pairs = [one.partition("=") for one in filters]
    if not (names or pairs) or not all(key.strip() and value.strip() for key, _, value in pairs):
        raise Refused("Name what to enroll: ids, or a filter such as --tag team=vision.")
    known: list[Resource] = []
    for listing in (_hosts, _endpoints, _notebooks):  # each only if a name is still unknown
        if not names or not all(_called(known, name) for name in names):
            known += listing(account)
    named = [_only(known, name, account.clients.region) for name in names] or known
    chosen = [one for one in named if all(value_of(one.tags, key) == value.strip().lower() for key, _, value in pairs)]
    if names and (left := [one.label for one in named if one not in chosen]):
        raise Refused(f"{left[0]} does not have {' and '.join(filters)}. Give names or a filter, not both.")
    if not chosen:
        raise Refused(f"No GPU host, endpoint or notebook in {account.clients.region} has {' and '.join(filters)}.")
    return list({one.id: one for one in chosen}.values())


def _hosts(account: Account) -> list[Resource]:
    return [host.resource(None) for host, _ in gpu_hosts(account)]


def _endpoints(account: Account) -> list[Resource]:
    return [Resource(ENDPOINT + name, name, tags=tags) for name, tags in account.service(Endpoints).listed().items()]


def _notebooks(account: Account) -> list[Resource]:
    def refuse(what: str, why: str) -> None:
        raise Refused(why)

    return [notebook.resource() for notebook in account.service(Notebooks).taggable(refuse)]


def enrolment(resource: Resource, terms: EnrollOptions, settings: Settings, schedules: SchedulerTable) -> Enrolment:
    """A role that someone has chosen already, `off` included, changes only if another is asked for."""
    roles = _roles_of(resource)
    is_host = roles is HOST_ROLES
    role = terms.role or resource.tags.get(ROLE) or roles[0]
    hours, note = _hours(resource, terms, schedules)
    asked = {
        ROLE: role.lower(),
        HOURS: hours,
        IDLE_AFTER: terms.idle_after if is_host else None,
        OWNER: terms.owner,
    }
    tags = {key: value.strip() for key, value in asked.items() if value and value.strip() != resource.tags.get(key)}
    policy = resolve_policy(
        {**resource.tags, **tags},
        settings,
        now(),
        instance_type=resource.type,
        roles=roles,
        needs_own_hours=not is_host,
    )
    if policy.problem:
        raise Refused(f"Nothing was written. {resource.label}: {policy.problem}")
    if not policy.role and not terms.role:
        return Enrolment(resource, {}, "Someone opted it out; --role overrides that.")
    return Enrolment(resource, tags, " ".join(filter(None, (note, *_surprises(resource, policy, terms)))))


def _roles_of(resource: Resource) -> tuple[Role, ...]:
    """The first is its usual one."""
    if resource.id.startswith(ENDPOINT):
        return ENDPOINT_ROLES
    return NOTEBOOK_ROLES if resource.id.startswith((APP, INSTANCE)) else HOST_ROLES


def _surprises(resource: Resource, policy: Policy, terms: EnrollOptions) -> Iterator[str]:
    if is_silenced(resource.tags) and policy.role:
        yield "Someone had opted it out, and --role overrides that."
    elif (old := value_of(resource.tags, ROLE)) and policy.role and old != policy.role:
        yield f"Its role was {old}."
    manager = manager_in({key: value for key, value in resource.tags.items() if key != FLEET_ID})
    if manager:
        yield f"It belongs to {manager}, so it is only reported."
    elif policy.role is Role.TRAINING and policy.may_terminate:
        when = "soon: it is marked finished already" if policy.marker else "once finished or abandoned"
        yield f"It is terminated {when}."
    if FLEET_ID in resource.tags and not manager:
        yield "It belongs to an EC2 Fleet. Unless that fleet is of the instant type, it is only reported."
    if not manager and (cluster := next(iter(clusters_of(resource.tags)), None)):
        yield (
            f"It is a node of the {cluster.tool} cluster {cluster.name}. While other nodes run it is only reported, "
            f"unless all of them are opted in with the same {JOB} tag."
        )
    if terms.idle_after and _roles_of(resource) is not HOST_ROLES:
        yield "--idle-after does not apply to endpoints or notebooks."
    if policy.ignores_its_hours:
        yield "Its idle-after is never, so its hours do not apply."
    elif _roles_of(resource) is NOTEBOOK_ROLES and policy.role is Role.DEV:
        when = "At closing" if policy.hours else "It has no hours yet. Once its hours tag gives it some, at closing"
        yield f"{when} it is stopped, even if it is working."
    if policy.named.name:
        hours = f", with the hours {policy.hours.text}" if policy.hours and "hours" not in policy.from_tags else ""
        yield f'The policy "{policy.named.name}" matches it{hours}.'
    spans = policy.hours.spans if terms.hours and policy.hours else ()
    if any(opens % DAY_MINUTES + closes - opens > DAY_MINUTES for opens, closes in spans):
        yield "Its hours run past midnight; times are on the 24-hour clock."


def apply(account: Account, plan: Enrolment) -> str:
    """Returns AWS's refusal, if there is one."""
    try:
        if plan.resource.id.startswith(ENDPOINT):
            account.service(Endpoints).tag(plan.resource.name, plan.tags)
        elif plan.resource.id.startswith((APP, INSTANCE)):
            account.service(Notebooks).tag(plan.resource.id, plan.tags)
        else:
            account.instances.tag(plan.resource.id, plan.tags)
    except FAILURES as error:
        return f"{plan.resource.label} was not tagged: {describe(error)}"
    return ""


def _hours(resource: Resource, terms: EnrollOptions, schedules: SchedulerTable) -> tuple[str, str]:
    if terms.hours:  # in the only form that SageMaker's tags allow
        windows = re.sub(r"\s*;\s*|(?<=:\d\d)\s*,\s*", " / ", terms.hours.translate(DASHES))
        return re.sub(r"\s*,\s*", "+", re.sub(r"(?i)\s*[,/]\s*(?=stop[-_ ]only)", " ", windows)), ""
    if not terms.translate or HOURS in resource.tags:
        return "", ""
    others: dict[str, tuple[str, Callable[[str], str]]] = {
        OFFHOURS: (value_of(resource.tags, OFFHOURS), translate),
        SCHEDULE: (resource.tags.get(SCHEDULE, "").strip(), schedules.hours_of),  # its names have a letter case
    }
    for key, (value, hours_of) in others.items():
        try:
            if value.lower() not in ("", "off"):
                return hours_of(value), f"Hours are from {key}. Remove that tag, or both tools act."
        except Unreadable as cause:
            return "", f"{key} was not translated: {cause}."
    return "", ""


def _called(known: Sequence[Resource], name: str) -> list[Resource]:
    return [one for one in known if name.strip().lower() in (one.id.lower(), one.name.lower())]


def _only(known: Sequence[Resource], name: str, region: str) -> Resource:
    found = _called(known, name)
    if not found:
        hint = suggest(name, (one.label for one in known))
        is_workload = name.strip().lower().startswith(WORKLOAD_PREFIX)
        by_label = f" A workload opts in with: kubectl label KIND NAME {ROLE}=dev" if is_workload else ""
        raise Refused(f"No GPU host, endpoint or notebook in {region} is called {name}{hint}.{by_label}")
    if len(found) > 1:
        raise Refused(f"{name} could mean {' or '.join(one.id for one in found)}. Give one of those.")
    return found[0]
