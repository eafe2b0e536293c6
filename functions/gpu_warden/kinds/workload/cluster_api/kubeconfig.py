"""The way into a cluster from a person's kubeconfig."""

import os
from pathlib import Path

import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config.models import User

from gpu_warden.aws.clients import ODD_REPLY
from gpu_warden.core.parsing import Unreadable, suggest
from gpu_warden.core.units import some_of

from .api import KubeApi, cause_of, client_for


def from_kubeconfig(path: Path | None, context: str | None) -> tuple[str, KubeApi]:
    """The cluster's name, and the way into it. Files are found, and merged, as kubectl does it."""
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [path] if path else [Path(entry) for entry in listed.split(os.pathsep) if entry]
    files = [file.expanduser() for file in paths if file.expanduser().exists()]
    if not files:
        raise Unreadable(f"There is no kubeconfig at {path or listed}. Give --kubeconfig FILE, or try --demo.")
    try:
        config = _context(list(map(_read, files)), context)
        return _name_in(config), KubeApi(client_for(config))
    except yaml.YAMLError:  # its message quotes the file, which holds secrets
        raise Unreadable(f"The kubeconfig {path or listed} is not valid YAML.") from None
    except Unreadable:
        raise
    except (ConfigError, OSError, *ODD_REPLY) as error:
        raise Unreadable(f"The kubeconfig {path or listed} cannot be used: {cause_of(error)}.") from None


def _read(file: Path) -> KubeConfig:
    values = yaml.safe_load(file.read_bytes()) or {}
    lists = {key: values.get(key) or [] for key in ("clusters", "contexts", "users")}
    return KubeConfig.from_dict(values | lists, fname=file)


def _context(files: list[KubeConfig], name: str | None) -> SingleConfig:
    name = name or next((file.current_context for file in files if file.current_context), None)
    if not name:
        raise Unreadable("The kubeconfig has no current context. Give --context NAME.")
    holder = next((file for file in files if name in file.contexts), None)
    if not holder:
        known = [listed for file in files for listed in file.contexts]
        hint = suggest(name, known) or f"; it has {some_of(known)}"
        raise Unreadable(f"The kubeconfig has no context called {name}{hint}.")
    context = holder.contexts[name]
    clusters = {key: cluster for file in reversed(files) for key, cluster in file.clusters.items()}
    users = {key: user for file in reversed(files) for key, user in file.users.items()}
    if context.cluster not in clusters:
        raise Unreadable(f"The kubeconfig has no cluster called {context.cluster}.")
    user = users.get(context.user or "", User())
    user.token = user.token and user.token.strip()
    if user.exec:  # lightkube refuses v1, whose answer has the same form
        user.exec.apiVersion = "client.authentication.k8s.io/v1beta1"
    return SingleConfig(name, context=context, cluster=clusters[context.cluster], user=user, fname=holder.fname)


def _name_in(config: SingleConfig) -> str:
    """The AWS CLI calls a cluster by its ARN, and eksctl by NAME.REGION.eksctl.io."""
    name = config.context.cluster.rpartition("/")[2]
    return name.partition(".")[0] if name.endswith(".eksctl.io") else name
