"""One-time schedules that bring `react` back to a host at its deadline, or while its files are not back."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from gpu_warden.aws.clients import FAILURES, Clients, code_of


@dataclass(frozen=True)
class FollowUps:
    clients: Clients
    group: str
    role_arn: str
    function_arn: str

    def book(self, host_id: str, at: datetime) -> None:
        try:
            self.clients.scheduler.create_schedule(
                Name=f"{host_id}-{at.timestamp():.0f}",
                GroupName=self.group,
                ScheduleExpression=f"at({at.astimezone(UTC):%Y-%m-%dT%H:%M:%S})",
                FlexibleTimeWindow={"Mode": "OFF"},
                ActionAfterCompletion="DELETE",
                Target={
                    "Arn": self.function_arn,
                    "RoleArn": self.role_arn,
                    "Input": json.dumps({"source": "gpu-warden", "detail": {"instance-id": host_id}}),
                    "RetryPolicy": {"MaximumEventAgeInSeconds": 300, "MaximumRetryAttempts": 2},
                },
            )
        except FAILURES as error:
            if code_of(error) != "ConflictException":
                raise
