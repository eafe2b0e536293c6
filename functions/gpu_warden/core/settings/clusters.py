"""The `[[cluster]]` tables: the EKS clusters whose workloads the stack reads."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field, model_validator

from ..parsing import Unreadable
from .values import Name, OneOrMore, Section

_WORKSPACE = r"ws-[0-9a-f-]{8,61}"
_AWS = r"(?:(?:vpce\.)?amazonaws\.com(?:\.cn)?|api\.aws)"
_MANAGED = rf"https://[^/]*aps-workspaces(?:-fips)?\.([a-z0-9-]+)\.{_AWS}/workspaces/"


class Workspace(NamedTuple):
    """A workspace of Amazon Managed Service for Prometheus."""

    id: str
    region: str  # empty: the caller's own


def workspace_of(address: str) -> Workspace | None:
    found = re.fullmatch(rf"(?:{_MANAGED})?({_WORKSPACE})", address)
    return Workspace(id=found[2], region=found[1] or "") if found else None


def parse_cluster_name(text: str) -> str:
    name = text.strip().rpartition(":cluster/")[2]  # kubectl shows its ARN
    if not re.fullmatch(r"[0-9A-Za-z][\w-]{0,99}", name, re.ASCII):
        raise Unreadable("the name of an EKS cluster has only letters, digits, dashes and underscores")
    return name


def parse_prometheus(text: str) -> str:
    """A workspace's id, or the URL that /api/v1/query follows."""
    text = text.strip()
    if re.fullmatch(_WORKSPACE, text.lower()):
        return text.lower()
    if text.startswith("arn:"):
        raise Unreadable("it is an ARN. Give the workspace's id or its query URL")
    url = text if "://" in text else f"http://{text}"
    url = re.sub(r"(/api/v1(/\w+)?|/graph|/query)?/*(\?[^@]*)?$", "", url, count=1)
    if re.search(r"://.*[/?#].*@", url):
        raise Unreadable("in a password, write / as %2F, ? as %3F and # as %23")
    if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", url, re.IGNORECASE):
        raise Unreadable(
            "it is neither a URL, such as http://localhost:9090, nor a workspace id, which begins with ws-"
        )
    return url


def _id_of(prefix: str) -> AfterValidator:
    def checked(text: str) -> str:
        if not re.fullmatch(rf"{prefix}-[0-9a-f]+", text.lower()):
            raise Unreadable(f"it is not an id, which begins with {prefix}-")
        return text.lower()

    return AfterValidator(checked)


def _label_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII):
        raise Unreadable("the name of a Prometheus label has only letters, digits and underscores")
    return text


class Cluster(Section):
    name: Annotated[str, AfterValidator(parse_cluster_name)]
    prometheus: Annotated[str, AfterValidator(parse_prometheus)] = ""  # without it, Container Insights is read
    prometheus_labels: dict[Annotated[str, AfterValidator(_label_name)], Name] = Field(default_factory=dict)
    subnets: Annotated[tuple[Annotated[str, _id_of("subnet")], ...], OneOrMore] = ()
    security_groups: Annotated[tuple[Annotated[str, _id_of("sg")], ...], OneOrMore] = ()
    target: Name | None = None

    @model_validator(mode="after")
    def _can_be_deployed(self) -> "Cluster":
        if "@" in self.prometheus:
            raise Unreadable(f'the prometheus of "{self.name}" has a password, but settings are stored as plain text')
        if bool(self.subnets) != bool(self.security_groups):
            raise Unreadable(f'"{self.name}" needs both subnets and security_groups, or neither')
        return self
