import json

import boto3
import pytest
from moto import mock_aws

from gpu_warden.core.settings.host_check import HostCheck
from gpu_warden_cdk.left_bucket import ready_left_bucket

OURS = "arn:aws:s3:::saved/${ec2:SourceInstanceARN}/*"


@pytest.fixture
def s3(monkeypatch):
    monkeypatch.setattr("gpu_warden_cdk.left_bucket._is_in_a_stack", lambda *_: False)  # the emulator's test has that
    with mock_aws():
        yield boto3.client("s3", region_name="us-east-1")


def leave(s3, not_resource=OURS):
    s3.create_bucket(Bucket="saved")
    statement = {"Effect": "Deny", "Principal": "*", "Action": "s3:PutObject", "NotResource": not_resource}
    s3.put_bucket_policy(Bucket="saved", Policy=json.dumps({"Statement": [statement]}))


def is_readied(region="us-east-1"):
    return ready_left_bucket(HostCheck(save_bucket="saved"), boto3.Session(region_name=region))


def test_ours_is_recognised_again_after_a_deployment_that_failed(s3):
    assert not is_readied()
    leave(s3)
    assert [is_readied(), is_readied()] == [True, True]


@pytest.mark.parametrize(("resource", "region"), [("arn:aws:s3:::saved/a/*", "us-east-1"), (OURS, "eu-west-1")])
def test_somebody_elses_bucket_and_that_of_another_region_keep_their_policy(s3, resource, region):
    leave(s3, resource)
    assert not is_readied(region)
    assert resource in s3.get_bucket_policy(Bucket="saved")["Policy"]
