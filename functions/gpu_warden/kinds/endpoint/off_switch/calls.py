"""The calls that delete an endpoint and make it again."""

import json
from collections.abc import Sequence

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, PARTLY_DONE, Json, as_tags, code_of, describe

from .rules.state import Definition, SavedVariant


def refused_because(error: Exception) -> str:
    return f"AWS refused to make it: {describe(error)}"


class OffSwitch:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._sagemaker = account.sagemaker

    def delete(self, name: str) -> None:
        """The SDK may repeat a call that had worked. Taking that for a refusal would lose the saved definition."""
        try:
            self._clients.sagemaker.delete_endpoint(EndpointName=name)
        except FAILURES as error:
            if self._status_after(error, name) not in (None, "Deleting"):
                raise

    def create(self, name: str, definition: Definition) -> bool:
        """Returns whether SageMaker accepted it. If the name is taken, the next look tells whose endpoint that is."""
        request: Json = {
            "EndpointName": name,
            "EndpointConfigName": definition.config,
            "Tags": as_tags(definition.tags),
        }
        if definition.deployment:
            try:
                return self._create(request | {"DeploymentConfig": json.loads(definition.deployment)})
            except FAILURES as error:  # it only guides later updates, and may name alarms that have gone
                if code_of(error) != "ValidationException":
                    raise
        return self._create(request)

    def resize(self, name: str, variants: Sequence[SavedVariant]) -> None:
        self._clients.sagemaker.update_endpoint_weights_and_capacities(
            EndpointName=name,
            DesiredWeightsAndCapacities=[
                {"VariantName": variant.name, "DesiredWeight": variant.weight, "DesiredInstanceCount": variant.count}
                for variant in variants
            ],
        )

    def has_config(self, definition: Definition) -> bool:
        return bool(self._sagemaker.read_if_there("describe_endpoint_config", EndpointConfigName=definition.config))

    def _create(self, request: Json) -> bool:
        try:
            self._clients.sagemaker.create_endpoint(**request)
        except FAILURES as error:
            if not self._status_after(error, request["EndpointName"]):
                raise
            return False
        return True

    def _status_after(self, error: Exception, name: str) -> str | None:
        try:
            return self._sagemaker.read_if_there("describe_endpoint", EndpointName=name).get("EndpointStatus")
        except FAILURES:
            error.add_note(PARTLY_DONE)  # so that the intent stays
            raise error from None
