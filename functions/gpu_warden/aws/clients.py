"""boto3 clients, made on first use, and what their callers share."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    CredentialRetrievalError,
    NoCredentialsError,
    NoRegionError,
    SSOError,
    TokenRetrievalError,
)

if TYPE_CHECKING:
    from types_boto3_application_autoscaling import ApplicationAutoScalingClient
    from types_boto3_batch import BatchClient
    from types_boto3_ce import CostExplorerClient
    from types_boto3_cloudwatch import CloudWatchClient
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_ec2 import EC2Client
    from types_boto3_iam import IAMClient
    from types_boto3_lambda import LambdaClient
    from types_boto3_pricing import PricingClient
    from types_boto3_resourcegroupstaggingapi import ResourceGroupsTaggingAPIClient
    from types_boto3_s3 import S3Client
    from types_boto3_sagemaker import SageMakerClient
    from types_boto3_scheduler import EventBridgeSchedulerClient
    from types_boto3_secretsmanager import SecretsManagerClient
    from types_boto3_ssm import SSMClient
    from types_boto3_sts import STSClient

FAILURES = (BotoCoreError, ClientError)
ODD_REPLY = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)  # from parsing one
_NOT_SET_UP = (CredentialRetrievalError, NoCredentialsError, NoRegionError, SSOError, TokenRetrievalError)
_PASSING = (
    "Throttl",
    "RequestLimit",
    "TooManyRequests",
    "RateExceeded",
    "IncorrectInstanceState",
    "IncorrectSpotRequestState",
    "Insufficient",
    "ResourceContention",
    "ScalingActivityInProgress",
)
PARTLY_DONE = "An earlier step had worked."  # a note for the error of an action that takes several calls

_CONFIG = Config(connect_timeout=3, read_timeout=15, retries={"mode": "standard", "total_max_attempts": 4})
ONE_TRY = {"mode": "standard", "total_max_attempts": 1}
_ONE_AT_A_TIME = Lock()
Parsed = TypeVar("Parsed")
Json = dict[str, Any]
Report = Callable[[str, str], None]  # takes what failed, and why


def _on_first_use(service: str, **config: Any) -> cached_property[Any]:
    return cached_property(lambda clients: clients.make(service, **config))


class Clients:
    auto_scaling = _on_first_use("autoscaling")
    batch: cached_property[BatchClient] = _on_first_use("batch")
    cloudwatch: cached_property[CloudWatchClient] = _on_first_use("cloudwatch")
    costs: cached_property[CostExplorerClient] = _on_first_use("ce")
    dynamodb: cached_property[DynamoDBClient] = _on_first_use("dynamodb")
    ec2: cached_property[EC2Client] = _on_first_use("ec2")
    # A shortage is a server error, which botocore would try again and again.
    ec2_once: cached_property[EC2Client] = _on_first_use("ec2", retries=ONE_TRY)
    eks = _on_first_use("eks")
    fsx = _on_first_use("fsx")
    functions: cached_property[LambdaClient] = _on_first_use("lambda")
    # Only the account's alias comes from it, and no message should wait long for that.
    iam: cached_property[IAMClient] = _on_first_use("iam", read_timeout=3, retries=ONE_TRY)
    identity: cached_property[STSClient] = _on_first_use("sts")
    # Only three regions serve prices, and each serves those of every region.
    pricing: cached_property[PricingClient] = _on_first_use("pricing", region_name="us-east-1")
    s3: cached_property[S3Client] = _on_first_use("s3")
    sagemaker: cached_property[SageMakerClient] = _on_first_use("sagemaker")
    savings_plans = _on_first_use("savingsplans")
    scaling: cached_property[ApplicationAutoScalingClient] = _on_first_use("application-autoscaling")
    scheduler: cached_property[EventBridgeSchedulerClient] = _on_first_use("scheduler")
    secrets: cached_property[SecretsManagerClient] = _on_first_use("secretsmanager")
    ssm: cached_property[SSMClient] = _on_first_use("ssm")
    tagging: cached_property[ResourceGroupsTaggingAPIClient] = _on_first_use("resourcegroupstaggingapi")

    def __init__(self, session: boto3.Session) -> None:
        self.session = session
        self.region = session.region_name

    def make(self, service: str, **config: Any) -> Any:
        """Makes a client. `config` overrides our usual botocore settings."""
        with _ONE_AT_A_TIME:  # a session is not safe to use from two threads
            return self.session.client(service, config=_CONFIG.merge(Config(**config)))  # type: ignore[call-overload]

    def account_id(self) -> str:
        return self.identity.get_caller_identity()["Account"]


class Pace:
    """Keeps calls inside one of AWS's token buckets, rather than relying on retries."""

    def __init__(self, per_second: float, burst: int = 1) -> None:
        self.interval = 1 / per_second
        self.burst = burst
        self.drained_at = 0.0

    def wait(self) -> None:
        now = time.time()
        self.drained_at = max(self.drained_at, now) + self.interval
        if (early := self.drained_at - now - self.burst * self.interval) > 0.001:
            time.sleep(early)


def code_of(error: BaseException) -> str:
    return error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else ""


def was_refused(error: Exception) -> bool:
    """Whether the call certainly had no effect. After a timeout or a server error it may have had."""
    if not isinstance(error, ClientError) or PARTLY_DONE in getattr(error, "__notes__", []):
        return False
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    return status < 500 or code_of(error) in ("InsufficientInstanceCapacity", "RequestLimitExceeded")


def is_lasting(error: Exception) -> bool:
    """Whether asking again is unlikely to help, until somebody changes something."""
    return was_refused(error) and not any(word in code_of(error) for word in _PASSING)


def fails_every_call(error: Exception) -> bool:
    """Whether any other call would fail too, for lack of credentials or a region."""
    expired = ("AuthFailure", "ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId", "RequestExpired")
    return code_of(error) in (*expired, "UnrecognizedClientException") or isinstance(error, _NOT_SET_UP)


def describe(error: BaseException) -> str:
    if not isinstance(error, ClientError):
        return str(error)[:300]
    message = error.response.get("Error", {}).get("Message", "").partition(" Encoded authorization")[0]
    return f"{code_of(error)} ({message[:400].rstrip('.')})."


def describe_with_notes(error: BaseException) -> str:
    return " ".join([describe(error), *getattr(error, "__notes__", [])])


def paged_items(call: Callable[..., Any], key: str, request: Json) -> Iterator[Json]:
    """Pages through Cost Explorer and Savings Plans, where botocore has no paginator."""
    while True:
        page = call(**request)
        yield from page.get(key, [])
        token = {name: page[name] for name in ("NextPageToken", "nextToken") if page.get(name)}
        if not token:
            return
        request = request | token


def tag_map(tags: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in tags}


def as_tags(tags: Mapping[str, str]) -> list[Any]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def parse_each(items: Iterable[Json], parse: Callable[[Json], Parsed], report: Report, name: str) -> Iterator[Parsed]:
    """An item that is not as AWS documents it is reported and left out. `name` is the key that identifies one."""
    for item in items:
        try:
            yield parse(item)
        except ODD_REPLY as error:
            which = str(item.get(name, "one without a name"))
            report(which, f"{which} is left out, because AWS's answer about it is unreadable ({error!r}).")


def flags_for(clients: Clients) -> list[str]:
    """Returns the flags with which a command, ours or the AWS CLI, reaches the same account and region."""
    profile = clients.session.profile_name
    return ["--region", clients.region, *(["--profile", profile] if profile != "default" else [])]
