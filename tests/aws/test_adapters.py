import pytest
from botocore.exceptions import ParamValidationError

from gpu_warden.simulator.account import SimulatedAccount
from gpu_warden.simulator.services.catalog import describe_type
from tests.conftest import TUESDAY


@pytest.mark.parametrize(
    ("ml_type", "gpus"),
    [("ml.p2.16xlarge", 16), ("ml.p3.8xlarge", 4), ("ml.g5.12xlarge", 4), ("ml.m5.large", 0), ("ml.p9.huge", None)],
)
def test_sagemakers_types_have_a_gpu_count_even_where_ec2_lacks_them(aws, ml_type, gpus):
    assert aws.deployment.instance_types.gpus_of_ml(ml_type) == gpus


@pytest.mark.parametrize(
    "fields",
    [
        {"InferenceAcceleratorInfo": {"Accelerators": [{"Count": 4, "Name": "Inferentia"}]}},
        {"NeuronInfo": {"NeuronDevices": [{"Count": 4, "Name": "Inferentia"}]}},
        {
            "InferenceAcceleratorInfo": {"Accelerators": [{"Count": 4, "Name": "Inferentia"}]},
            "NeuronInfo": {"NeuronDevices": [{"Count": 4, "Name": "Inferentia"}]},
        },
    ],
)
def test_inference_chips_count_once_however_ec2_lists_them(aws, monkeypatch, fields):
    described = describe_type("m5.large") | {"InstanceType": "inf1.6xlarge"} | fields
    monkeypatch.setattr(aws.ec2, "describe_instance_types", lambda _: {"InstanceTypes": [described]})
    hardware = aws.deployment.instance_types.hardware(["inf1.6xlarge"])["inf1.6xlarge"]
    assert (hardware.gpus, hardware.maker) == (4, "AWS")


@pytest.mark.parametrize(
    ("code", "is_failure"),
    [
        ("Client.UserInitiatedHibernate", False),
        ("Client.InstanceInitiatedShutdown", False),
        ("Server.InternalError", True),
    ],
)
def test_only_a_stop_that_nobody_asked_for_is_a_failed_start(aws, code, is_failure):
    machine = aws.host(more={"StateReason": {"Code": code, "Message": code}})
    (host,) = aws.deployment.instances.by_id([machine.id])
    assert bool(host.failed_to_start) is is_failure


def test_a_simulated_client_checks_its_parameters_and_never_reaches_aws_afterwards():
    with SimulatedAccount(TUESDAY, memory_table=True) as aws:
        ec2 = aws.session.client("ec2")
        with pytest.raises(ParamValidationError):
            ec2.stop_instances(InstanceId="i-1")
    with pytest.raises(RuntimeError, match="was closed"):
        ec2.describe_instances()


@pytest.mark.parametrize(
    ("code", "lacked"), [("Server.InsufficientInstanceCapacity", True), ("Client.InternalError", False)]
)
def test_a_lack_of_capacity_is_told_by_its_code_and_not_by_its_message(aws, code, lacked):
    machine = aws.host(more={"StateReason": {"Code": code, "Message": "Insufficient rights."}})
    (host,) = aws.deployment.instances.by_id([machine.id])
    assert host.lacked_capacity is lacked
