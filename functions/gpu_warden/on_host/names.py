"""The names that the scripts, the stack and its functions agree on."""

from enum import Enum
from typing import NamedTuple

COPY_ENDING = ".tar.enc"
NOTE_ENDING = ".key"  # added to a copy's address. That object has its secret, and no host may read it.
COPY_KEY_ALIAS = "alias/gpu-warden-copies"  # of the KMS key that keeps those objects to administrators
OLDEST_AGENT = "1.300061.0"  # older CloudWatch agents publish a placeholder instead of the host's id
BY_HAND = 'sudo "$(which gpu-warden)" restore-local'  # sudo does not look where a user installs programs


class Fault(str, Enum):
    """Why a copy or a restore failed. These codes are printed and stored, so they never change."""

    OTHER = ""
    S3 = "s3"
    NO_ROLE = "no-role"
    METADATA = "metadata"
    FILES_CHANGED = "files-changed"
    TOO_MANY_FILES = "too-many-files"
    UNREADABLE_DISK = "unreadable-disk"
    NOT_MOUNTED = "not-mounted"
    NOT_OPTED_IN = "not-opted-in"


class Failure(NamedTuple):
    code: str  # a `Fault`
    message: str


def number_of(address: str) -> str:
    """What a document's parameter, which holds only digits, calls a copy."""
    return "".join(filter(str.isdigit, address.rpartition("/")[2]))
