"""Stopping, starting and terminating hosts, one a call, and asking what would make EC2 refuse."""

from dataclasses import replace

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, PARTLY_DONE, Pace, code_of, describe
from gpu_warden.core.facts.ec2 import Host, Protection
from gpu_warden.core.tags import ROLE, Role
from gpu_warden.engine.kind import AlreadyStopped

from ..model.observation import HostObservation


class HostPower:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._instances = account.instances
        self._stops = Pace(per_second=5, burst=50)
        self._starts = Pace(per_second=2, burst=5)

    def protection(self, observation: HostObservation) -> Protection:
        """After a refusal, it also asks whether IAM would allow that call by now."""
        host = observation.host
        refused = observation.state.refusal.action if observation.state.refusal else ""
        protection = self.protection_of(host, terminable=observation.policy.role is Role.TRAINING)
        if protection.failure or refused != protection.ending:
            return protection
        return replace(protection, denied=self._denied(host, refused))

    def protection_of(self, host: Host, *, terminable: bool = False) -> Protection:
        try:
            return Protection(
                stop_protected=self._instances.is_protected(host.id, "disableApiStop"),
                termination_protected=terminable and self._instances.is_protected(host.id, "disableApiTermination"),
                one_time_spot=host.is_spot and not self._has_persistent_request(host),
            )
        except FAILURES as error:
            return Protection(failure=describe(error))

    def stop(self, host: Host) -> None:
        self._stops.wait()
        answer = self._clients.ec2.stop_instances(InstanceIds=[host.id])
        retried = bool(answer["ResponseMetadata"].get("RetryAttempts"))  # our own first try may have worked
        if not retried and answer["StoppingInstances"][0]["PreviousState"]["Name"] != "running":
            raise AlreadyStopped

    def start(self, host: Host) -> None:
        self._starts.wait()
        self._clients.ec2_once.start_instances(InstanceIds=[host.id])

    def terminate(self, host: Host) -> None:
        self._stops.wait()
        cancels_request = host.is_spot and self._has_persistent_request(host)
        if cancels_request:
            # A live request would launch a replacement. Cancelling it already terminates a stopped instance.
            self._cancel_request(host.spot_request)
        try:
            self._clients.ec2.terminate_instances(InstanceIds=[host.id])
        except FAILURES as error:
            if cancels_request:
                error.add_note(PARTLY_DONE)
            raise

    def _cancel_request(self, request: str) -> None:
        try:
            self._clients.ec2.cancel_spot_instance_requests(SpotInstanceRequestIds=[request])
        except FAILURES as error:
            command = f"aws ec2 create-tags --resources {request} --tags Key={ROLE},Value=training"
            error.add_note(f"Its Spot request must opt in too: {command}")
            raise

    def _has_persistent_request(self, host: Host) -> bool:
        if not host.spot_request:
            return False
        requests = self._clients.ec2.describe_spot_instance_requests(
            Filters=[{"Name": "spot-instance-request-id", "Values": [host.spot_request]}]
        )["SpotInstanceRequests"]
        return any(spot["Type"] == "persistent" and spot["State"] not in ("cancelled", "closed") for spot in requests)

    def _denied(self, host: Host, action: str) -> str:
        ec2 = self._clients.ec2
        try:
            (ec2.stop_instances if action == "stop" else ec2.terminate_instances)(InstanceIds=[host.id], DryRun=True)
        except FAILURES as error:
            return "" if code_of(error) == "DryRunOperation" else describe(error)
        return ""
