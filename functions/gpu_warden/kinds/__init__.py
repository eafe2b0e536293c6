"""The registry of the kinds of resource. A part is imported on first use, so a function loads only its own.

A folder offers a part by having its file: `KINDS` in kind.py, `METERS` in meter.py, `STARTERS` in starter.py,
`ENROLLERS` in enroll.py, `AUDITS` in audit.py, `REPORTERS` in report.py, `REVIEWS` in review.py, and `access` in
access.py.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar, cast

from gpu_warden.aws.account import Account
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings import Settings
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.kind import AnyKind
from gpu_warden.engine.meter import Meter

if TYPE_CHECKING:  # only commands and reports need these
    from gpu_warden.aws.access import Access
    from gpu_warden.engine.capabilities.enroller import Enroller, EnrollOptions
    from gpu_warden.engine.capabilities.reporter import Reporter
    from gpu_warden.engine.capabilities.review import AnyReview
    from gpu_warden.engine.capabilities.starter import Starter
    from gpu_warden.engine.capabilities.survey import AuditPart, Survey

# Each folder, with the handler that runs it on a schedule. `sweep` and `endpoints` run whatever is listed for them.
FOLDERS = {
    "host": "sweep",
    "snapshot": "",  # the sweep loads it itself, and only when some are due
    "group": "",  # the sweep runs it itself, with its listing of hosts
    "endpoint": "endpoints",
    "notebook": "endpoints",
    "hyperpod": "endpoints",
    "job": "jobs",
    "reservation": "",  # only reports read it
    "workload": "clusters",
    "storage": "",  # only the audit reads it
    "budget": "",  # it has only a review, which the digest runs
}

Capable = TypeVar("Capable")


def all_kinds(deployment: Deployment, handler: str = "") -> Iterator[AnyKind]:
    return map(deployment.service, _parts("kind:KINDS", handler))


def all_meters(account: Account, handler: str = "") -> Iterator[Meter]:
    return map(account.service, _parts("meter:METERS", handler))


def all_starters(deployment: Deployment) -> Iterator[Starter[Any]]:
    return map(deployment.service, _parts("starter:STARTERS"))


def starter_of(deployment: Deployment, resource_id: str) -> Starter[Any] | None:
    return next((starter for starter in all_starters(deployment) if starter.kind is class_of(resource_id)), None)


def all_enrollers(account: Account, options: EnrollOptions) -> list[Enroller]:
    return [enroller(account, options) for enroller in _parts("enroll:ENROLLERS")]


def audit_parts(survey: Survey) -> list[AuditPart]:
    return [part(survey) for part in _parts("audit:AUDITS")]


def all_reporters(deployment: Deployment) -> Iterator[Reporter]:
    return map(deployment.service, _parts("report:REPORTERS"))


def all_reviews() -> list[type[AnyReview]]:
    return list(_parts("review:REVIEWS"))


def review_of(resource_id: str) -> type[AnyReview] | None:
    return next((review for review in all_reviews() if resource_id.startswith(review.prefixes)), None)


def all_access(settings: Settings) -> Access:
    """Returns the rights and triggers of the stack that has these settings."""
    from gpu_warden.aws.access import combine

    parts = (_imported(f"{__name__}.{folder}.access:access") for folder in FOLDERS)
    return combine([access(settings) for access in parts if access], settings)


def kinds_with(deployment: Deployment, capability: Callable[..., Capable]) -> Iterator[Capable]:
    """The kinds that mix that class in."""
    return (kind for kind in all_kinds(deployment) if isinstance(kind, cast(type[Capable], capability)))


def kind_named(deployment: Deployment, name: str) -> AnyKind:
    return next(kind for kind in all_kinds(deployment) if kind.name == name)


def kind_of(deployment: Deployment, resource_id: str) -> AnyKind:
    if kind := class_of(resource_id):
        return deployment.service(kind)
    if review_of(resource_id):
        raise Refused(f"{resource_id} is only a finding. It closes by itself, and nothing can be done to it.")
    raise Unreadable(f"{resource_id} is not the id of anything that gpu-warden knows.")


def class_of(resource_id: str) -> type[AnyKind] | None:
    """It needs no stack. What is only ever counted, such as a HyperPod cluster, has a meter but no kind."""
    return next((kind for kind in _parts("kind:KINDS") if resource_id.startswith(kind.prefixes)), None)


def service_of(resource_id: str) -> str:
    """Returns the AWS service that bills for it."""
    return _kind_or_meter(resource_id).billed_by


def advice_if_idle(resource_id: str, *, has_opted_in: bool = False) -> str:
    kind = class_of(resource_id) if has_opted_in else None
    return (kind and kind.if_idle_and_opted_in) or _kind_or_meter(resource_id).if_idle


def _kind_or_meter(resource_id: str) -> type[AnyKind] | type[Meter]:
    if kind := class_of(resource_id):
        return kind
    meters = (meter for meter in _parts("meter:METERS") if meter.prefix and resource_id.startswith(meter.prefix))
    return next(meters, Meter)


def _parts(name: str, handler: str = "") -> Iterator[Any]:
    """`name` is FILE:NAME, of a sequence in each folder that has the file."""
    for folder, its_handler in FOLDERS.items():
        if handler in ("", its_handler):
            yield from _imported(f"{__name__}.{folder}.{name}")


@cache
def _imported(path: str) -> Any:
    return resolve_name(path) if find_spec(path.partition(":")[0]) else ()
