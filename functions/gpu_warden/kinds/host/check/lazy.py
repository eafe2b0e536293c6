"""Only a sweep with a host that is due, or that has a copy, needs these. So they are imported on first use."""

from typing import TYPE_CHECKING

from gpu_warden.aws.account import Account

if TYPE_CHECKING:
    from ..disk.bucket import CopyBucket
    from .host_check import HostCheck


def host_check(account: Account) -> "HostCheck":
    from .host_check import HostCheck

    return account.service(HostCheck)


def copy_bucket(account: Account) -> "CopyBucket":
    from ..disk.bucket import CopyBucket

    return account.service(CopyBucket)
