"""`ssh-config` prints a block for each host, whose ProxyCommand starts it."""

import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import flags_for
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import INSTANCE_ID
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import ROLE, Role, owner_of, value_of
from gpu_warden.operations.shared.find import Ambiguous, find_host

from ..accounts.connect import caller, session
from ..input.options import Place, Via
from .ssh_names import KnownNames

CONNECT_SECONDS = 1200  # it includes the wait for the start, and then for the boot


def print_ssh_config(place: Place, names: Sequence[str], *, owner: str | None, user: str | None, via: Via) -> None:
    if user is not None and not re.fullmatch(r"\w[\w.@-]*", user.strip()):
        raise Refused(f'--user "{user}" is not the name of a user.')
    account = Account(Settings(), session(place))
    hosts = _named_hosts(account, names, owner) if names else _dev_hosts(account, owner)
    proxy = _proxy_command(account, via)
    hosts = sorted({host.id: host for host in hosts}.values(), key=lambda host: (_alias(host), host.id))
    aliases = _free_aliases(hosts)
    print("\n# From `gpu-warden ssh-config`. ssh takes the first value that it finds, so put this before other hosts.")
    print(f'# In the settings of VS Code, also set "remote.SSH.connectTimeout": {CONNECT_SECONDS}')
    for host, alias in zip(hosts, aliases, strict=True):
        print(f"\nHost {' '.join(dict.fromkeys((alias, alias.lower(), host.id)))}")
        print(f"    HostName {host.id}")  # so that its key stays known when its address changes
        if user:
            print(f"    User {user.strip()}")
        print(f"    ProxyCommand {proxy} {host.id} %p")  # not %h, which an earlier block may have set
        print(f"    ConnectTimeout {CONNECT_SECONDS}")


def _named_hosts(account: Account, names: Sequence[str], owner: str | None) -> list[Host]:
    """Hosts that did not opt in count too, or a colleague's that did would be taken for one's own."""
    live = account.instances.live()
    found = {name: [host for host in live if _is_called(host, name)] or [find_host(account, name)] for name in names}
    has_owners = any(owner_of(host.tags) for called in found.values() for host in called)
    who = _own_name(account) if owner is None and has_owners else owner or ""
    hosts = []
    for name, called in found.items():
        own = _owned_by(who, called)
        if owner is not None and not own:
            raise Refused(f'No host of "{owner}" is called {name}. There is {_with_owners(called)}.')
        if len(own or called) > 1:
            raise Ambiguous(f"{name} could mean {_with_owners(own or called)}. Give its id, or --owner.")
        if not own:
            print(f"{name} may not be yours: it is {_with_owners(called)}.", file=sys.stderr)
        hosts += own or called
    return hosts


def _dev_hosts(account: Account, owner: str | None) -> list[Host]:
    who = _own_name(account) if owner is None else owner
    hosts = [host for host in account.instances.tagged() if value_of(host.tags, ROLE) == Role.DEV]
    if own := _owned_by(who, hosts):
        return own
    # Only offered, since alice@partner.example need not be the user alice.
    addresses = {owner_of(host.tags).lower() for host in hosts}
    alike = " or ".join(
        f"--owner {shlex.quote(address)}" for address in sorted(addresses) if address.startswith(f"{who.lower()}@")
    )
    advice = f"If an address is yours, give it: {alike}" if alike else "Name one, or give another --owner or --region."
    raise Refused(f'There is no dev host of "{who}" in {account.clients.region}. {advice}')


def _own_name(account: Account) -> str:
    """Returns the name of the IAM user, or of the role's session."""
    return caller(account).rpartition("/")[2]


def _is_called(host: Host, name: str) -> bool:
    name = name.strip().lower()
    return name == (host.id if INSTANCE_ID.fullmatch(name) else host.resource(None).name.lower())


def _owned_by(who: str, hosts: Sequence[Host]) -> list[Host]:
    return [host for host in hosts if who.strip() and owner_of(host.tags).lower() == who.strip().lower()]


def _with_owners(hosts: Sequence[Host]) -> str:
    return " or ".join(f"{host.id} (owner: {owner_of(host.tags) or 'not set'})" for host in hosts)


def _free_aliases(hosts: Sequence[Host]) -> list[str]:
    """Anyone may write a Name tag, so it gets no name that means something else."""
    known = KnownNames()
    uses = Counter(_alias(host).lower() for host in hosts)
    aliases = []
    for host in hosts:
        alias = wanted = _alias(host)
        if wanted != host.id and (uses[wanted.lower()] > 1 or known.has(wanted, host.id)):
            alias = f"{wanted}-{host.id[-4:]}"
            if uses[alias.lower()] or known.has(alias, host.id):
                alias = host.id
            uses[alias.lower()] += 1
            print(f"The name {wanted} is taken. For {host.id}, use `ssh {alias}`.", file=sys.stderr)
        aliases.append(alias)
    return aliases


def _alias(host: Host) -> str:
    """An alias has no dot, so that a host which someone names github.com takes nothing over."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", host.tags.get("Name", "")).strip("-") or host.id


def _proxy_command(account: Account, via: Via) -> str:
    program = shutil.which(sys.argv[0])  # an editor may not have our folder in its PATH
    words = [str(Path(program).absolute()) if program else "gpu-warden", "ssh-proxy", "--via", via]
    return shlex.join([*words, *flags_for(account.clients)]).replace("%", "%%")
