"""Any expected failure as one line."""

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


def complain(error: Exception) -> int:
    """Returns the exit status. Anything unexpected is a bug, and keeps its traceback."""
    if not isinstance(error, EXPECTED):
        raise error
    for line in explained(error).splitlines():
        warn(line)
    return 1


def explained(error: BaseException) -> str:
    if not isinstance(error, EXPECTED):
        return repr(error)
    if isinstance(error, NoRegionError):
        return "No region is set. Give --region, or set AWS_REGION."
    if isinstance(error, RetriesExceededError):
        return f"A download from S3 kept breaking off: {error.last_exception}"
    if fails_every_call(error):
        return (
            f"No usable AWS credentials: {' '.join(describe(error).split()).rstrip('.')}. Sign in, or give --profile."
        )
    if isinstance(error, FAILURES):
        operation = getattr(error, "operation_name", "")
        cause = " ".join(describe(error).split())
        return f"AWS refused {operation}: {cause}" if operation else cause
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
