"""Sessions for many accounts in one process."""

import json
from collections.abc import Iterator, Sequence
from threading import RLock
from typing import Any

import boto3
import botocore.session
from botocore.loaders import Loader

from .clients import Clients, Json


class _SharedLoader(Loader):
    """Service models take far longer to find and load than a call takes, so one thread does that for all."""

    _lock = RLock()

    def load_service_model(self, *arguments: Any, **options: Any) -> Any:
        with self._lock:
            return super().load_service_model(*arguments, **options)

    @property
    def search_paths(self) -> list[str]:
        """A copy, since every boto3 session would add the folder of its resources again."""
        return list(super().search_paths)


_LOADER = _SharedLoader()


def new_session(**options: Any) -> boto3.Session:
    core = botocore.session.get_session()
    core.register_component("data_loader", _LOADER)
    return boto3.Session(botocore_session=core, **options)


def assume_role(clients: Clients, *, account_id: str, role: str, only: Sequence[str] = ()) -> Json:
    """Arguments for `new_session`, good for an hour. With `only`, they allow none of the role's other actions."""
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": list(only), "Resource": "*"}]}
    limit: Json = {"Policy": json.dumps(policy)} if only else {}
    role_arn = f"arn:{clients.identity.meta.partition}:iam::{account_id}:role/{role}"
    credentials = clients.identity.assume_role(RoleArn=role_arn, RoleSessionName="gpu-warden", **limit)["Credentials"]
    return {
        "aws_access_key_id": credentials["AccessKeyId"],
        "aws_secret_access_key": credentials["SecretAccessKey"],
        "aws_session_token": credentials["SessionToken"],
    }


def active_accounts(clients: Clients) -> Iterator[tuple[str, str]]:
    """Yields the id and name of each account in the caller's organisation."""
    for page in clients.make("organizations").get_paginator("list_accounts").paginate():
        for account in page["Accounts"]:
            if account["State"] == "ACTIVE":
                yield account["Id"], account.get("Name", "")
