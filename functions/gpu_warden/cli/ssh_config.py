"""`ssh-config`."""

import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import flags_for
from gpu_warden.core.ec2 import Host
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import ROLE, Role, owner_of, value_of
from gpu_warden.operations.find import find_host
from gpu_warden.operations.refused import Refused

from .connect import session
from .options import Place, Via

CONNECT_SECONDS = 1200  # it includes the wait for the start, and then for the boot


def print_ssh_config(place: Place, names: Sequence[str], *, owner: str | None, user: str | None, via: Via) -> None:
    if user is not None and not re.fullmatch(r"\w[\w.@-]*", user.strip()):
        raise Refused(f'--user "{user}" is not the name of a user.')
    account = Account(Settings(), session(place))
    hosts = [find_host(account, name) for name in names] or _dev_hosts(account, owner)
    proxy = _proxy_command(account, via)
    uses = Counter(_alias(host) for host in {host.id: host for host in hosts}.values())
    print("\n# From `gpu-warden ssh-config`. ssh takes the first value that it finds, so put this before other hosts.")
    print(f'# In the settings of VS Code, also set "remote.SSH.connectTimeout": {CONNECT_SECONDS}')
    for host in sorted(hosts, key=_alias):
        alias = _alias(host) if uses[_alias(host)] == 1 else f"{_alias(host)}-{host.id[-4:]}"
        print(f"\nHost {' '.join(dict.fromkeys((alias, host.id)))}")
        print(f"    HostName {host.id}")  # so that its key stays known when its address changes
        if user:
            print(f"    User {user.strip()}")
        print(f"    ProxyCommand {proxy} {host.id} %p")  # not %h, which an earlier block may have set
        print(f"    ConnectTimeout {CONNECT_SECONDS}")


def _dev_hosts(account: Account, owner: str | None) -> list[Host]:
    hosts = [host for host in account.instances.tagged() if value_of(host.tags, ROLE) == Role.DEV]
    if owner is not None:
        hosts = [host for host in hosts if owner_of(host.tags).lower() == owner.strip().lower()]
    if not hosts:
        whose = "" if owner is None else f' of "{owner}"'
        raise Refused(f"There is no dev host{whose} in {account.clients.region}. Name one, or give another --region.")
    return hosts


def _alias(host: Host) -> str:
    """With no dot, so that a host which someone names github.com takes nothing over."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", host.tags.get("Name", "")).strip("-") or host.id


def _proxy_command(account: Account, via: Via) -> str:
    program = shutil.which(sys.argv[0])  # an editor may not have our folder in its PATH
    words = [str(Path(program).absolute()) if program else "gpu-warden", "ssh-proxy", "--via", via]
    return shlex.join([*words, *flags_for(account.clients)]).replace("%", "%%")
