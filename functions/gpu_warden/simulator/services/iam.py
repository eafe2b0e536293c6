"""An account's alias, its instance profiles, and the policy simulator."""

from collections.abc import Callable

from .base import Json, Refused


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
