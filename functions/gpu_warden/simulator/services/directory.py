"""IAM, and for an organisation its secrets, parameters, roles and accounts, which one account leaves to moto."""

from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

from gpu_warden.clock import now
from gpu_warden.core.units import HOUR

from .base import Json, Refused, paged
from .hosts.run_command import RunCommand


class Iam:
    def __init__(self) -> None:
        self.aliases: list[str] = []
        self.profiles: dict[str, str] = {}  # the ARN of each one's role
        self.judge: Callable[[Json, str], Json] | None = None  # takes the request, and one of its actions

    def list_account_aliases(self, request: Json) -> Json:
        return {"AccountAliases": self.aliases}

    def get_instance_profile(self, request: Json) -> Json:
        if request["InstanceProfileName"] not in self.profiles:
            raise Refused("NoSuchEntity", status=404)
        return {"InstanceProfile": {"Roles": [{"Arn": self.profiles[request["InstanceProfileName"]]}]}}

    def simulate_principal_policy(self, request: Json) -> Json:
        if not self.judge:
            raise Refused("NoSuchEntity", status=404)
        results = [{"EvalActionName": action, **self.judge(request, action)} for action in request["ActionNames"]]
        return {"EvaluationResults": results, "IsTruncated": False}


class Secrets:
    def __init__(self) -> None:
        self.versions: dict[str, str] = {}
        self._stages: dict[str, str] = {}

    @property
    def text(self) -> str:
        return self.versions[self._stages["AWSCURRENT"]]

    def put_secret_value(self, request: Json) -> Json:
        version = request.get("ClientRequestToken") or str(uuid4())
        self.versions[version] = request["SecretString"]
        for stage in request.get("VersionStages", ["AWSCURRENT"]):
            self._move(stage, version)
        return {}

    create_secret = put_secret_value

    def update_secret_version_stage(self, request: Json) -> Json:
        if self._stages.get(request["VersionStage"]) != request.get("RemoveFromVersionId"):
            raise Refused("InvalidParameterException")
        self._move(request["VersionStage"], request["MoveToVersionId"])
        return {}

    def get_secret_value(self, request: Json) -> Json:
        version = self._stages.get(request.get("VersionStage", "AWSCURRENT"))
        if not version:
            raise Refused("ResourceNotFoundException")
        return {"SecretString": self.versions[version], "VersionId": version}

    def _move(self, stage: str, version: str) -> None:
        if stage == "AWSCURRENT" and stage in self._stages:
            self._stages["AWSPREVIOUS"] = self._stages[stage]
        self._stages[stage] = version


class Parameters:
    def __init__(self, account_id: str, region: str, run_command: RunCommand) -> None:
        self._run_command = run_command
        self._prefix = f"arn:aws:ssm:{region}:{account_id}:parameter"
        self.values: dict[str, str] = {}

    def __getattr__(self, operation: str) -> Any:
        """Hands the rest of Systems Manager to Run Command."""
        return getattr(self._run_command, operation)

    def get_parameter(self, request: Json) -> Json:
        name = request["Name"]
        if name not in self.values:
            raise Refused("ParameterNotFound")
        return {"Parameter": {"ARN": self._prefix + name, "Value": self.values[name]}}


class Identity:
    """It does not judge trust policies; the IAM evaluator does. The access key of a role is its ARN."""

    def __init__(self, account_id: str) -> None:
        self._account_id = account_id

    def get_caller_identity(self, request: Json) -> Json:
        return {"Account": self._account_id, "Arn": f"arn:aws:iam::{self._account_id}:user/on-call"}

    def assume_role(self, request: Json) -> Json:
        secrets = {"SecretAccessKey": "simulated", "SessionToken": "simulated", "Expiration": now() + HOUR}
        return {"Credentials": {"AccessKeyId": request["RoleArn"], **secrets}}


class Organizations:
    def __init__(self, account_ids: Sequence[str]) -> None:
        self.accounts = [{"Id": number, "Name": f"Account {number[:4]}", "State": "ACTIVE"} for number in account_ids]

    def list_accounts(self, request: Json) -> Json:
        return paged("Accounts", self.accounts, request, most=2)
