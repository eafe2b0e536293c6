"""Words any expected failure as one line."""

from collections.abc import Sequence
from typing import NamedTuple

from boto3.exceptions import Boto3Error
from botocore.exceptions import NoRegionError
from s3transfer.exceptions import RetriesExceededError

from gpu_warden.aws.clients import FAILURES, describe, fails_every_call
from gpu_warden.chat.service import Undelivered
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.refused import Refused
from gpu_warden.store.table import Foreign

from .output import warn

EXPECTED = (*FAILURES, Boto3Error, Foreign, OSError, Refused, RetriesExceededError, Undelivered, Unreadable)


class Failure(NamedTuple):
    cause: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.cause} {self.advice}" if self.advice else self.cause


class Failed(Refused):
    """A refusal that keeps each cause apart from its advice, which `doctor` shows as the fix."""

    def __init__(self, *failures: Failure) -> None:
        super().__init__("\n".join(map(str, failures)))
        self.failures = failures


def complain(error: Exception) -> int:
    """Returns the exit status. Anything unexpected is a bug, and keeps its traceback."""
    if not isinstance(error, EXPECTED):
        raise error
    for line in explained(error).splitlines():
        warn(line)
    return 1


def explained(error: BaseException) -> str:
    return "\n".join(map(str, failures_in(error)))


def failures_in(error: BaseException) -> Sequence[Failure]:
    if isinstance(error, Failed):
        return error.failures
    if isinstance(error, NoRegionError):
        return [Failure("No region is set.", "Give --region, or set AWS_REGION.")]
    if isinstance(error, EXPECTED) and fails_every_call(error):
        cause = " ".join(describe(error).split()).rstrip(".")
        return [Failure(f"No usable AWS credentials: {cause}.", "Sign in, or give --profile.")]
    return [Failure(_cause(error))]


def _cause(error: BaseException) -> str:
    if isinstance(error, RetriesExceededError):
        return f"A download from S3 kept breaking off: {error.last_exception}"
    if isinstance(error, FAILURES):
        operation = getattr(error, "operation_name", "")
        cause = " ".join(describe(error).split())
        return f"AWS refused {operation}: {cause}" if operation else cause
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) if isinstance(error, EXPECTED) else repr(error)
