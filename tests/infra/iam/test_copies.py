"""Who may do what to a copy, under the bucket's policy and their own. `wide` is a role that may do everything."""

import pytest

from tests.infra.iam.evaluator import ACCOUNT, EVERYTHING_ALLOWED, REGION, arn, evaluated, policies_of, resolved

OWN, OTHER = (arn("ec2", f"instance/i-0{letter * 16}") for letter in "ab")
ON_EC2 = {"ec2:SourceInstanceARN": OWN}
WHOLE = ON_EC2 | {"s3:ObjectCreationOperation": "true"}
IF_NEW = WHOLE | {"s3:if-none-match": "*"}
HANDED_OVER = "gpu-warden:restored-as"
HOSTS = ("host", "wide")


@pytest.fixture
def may(full):
    (bucket,) = full.of_type("S3::BucketPolicy")
    only = {"wide": EVERYTHING_ALLOWED, "bare": EVERYTHING_ALLOWED | {"Action": "ec2:DescribeInstances"}}
    policies = policies_of(full) | {
        role: {"Version": "2012-10-17", "Statement": [statement]} for role, statement in only.items()
    }
    always = {"aws:SecureTransport": "true", "aws:PrincipalAccount": ACCOUNT, "s3:ResourceAccount": ACCOUNT}

    def may(*requests):
        asked = [
            {
                "role": role,
                "action": f"s3:{action}",
                "resource": f"arn:aws:s3:::saved/{key}".rstrip("/"),
                "context": always | context,
                "bucketPolicy": resolved(full, bucket["PolicyDocument"]),
            }
            for role, action, key, context in requests
        ]
        return set(evaluated(policies, asked))

    return may


def test_a_host_can_make_and_fetch_its_own_copy(may):
    assert may(
        ("host", "PutObject", f"{OWN}/a.tar.enc", ON_EC2 | {"s3:ObjectCreationOperation": "false"}),
        ("host", "PutObject", f"{OWN}/a.tar.enc", IF_NEW),
        ("host", "PutObject", f"{OWN}/a.tar.enc.key", IF_NEW),
        ("host", "AbortMultipartUpload", f"{OWN}/a.tar.enc", ON_EC2),
        ("host", "GetObject", f"{OWN}/a.tar.enc", ON_EC2),
        ("bare", "GetObject", f"{OWN}/a.tar.enc", ON_EC2),  # once the stack is gone
        ("host", "GetObject", f"{OTHER}/a.tar.enc", ON_EC2 | {f"s3:ExistingObjectTag/{HANDED_OVER}": OWN}),
    ) == {True}


def test_no_host_can_replace_or_delete_a_copy_or_read_its_secret_or_reach_anothers(may):
    forbidden = [
        ("PutObject", f"{OWN}/a.tar.enc", WHOLE),
        ("DeleteObject", f"{OWN}/a.tar.enc", ON_EC2),
        ("GetObject", f"{OWN}/a.tar.enc.key", ON_EC2),
        ("GetObject", f"{OTHER}/a.tar.enc", ON_EC2),
        ("GetObject", f"{OTHER}/a.tar.enc", ON_EC2 | {f"s3:ExistingObjectTag/{HANDED_OVER}": OTHER}),
        ("PutObject", f"{OTHER}/a.tar.enc", IF_NEW),
        ("PutObjectTagging", f"{OTHER}/a.tar.enc", ON_EC2),
        ("DeleteBucketPolicy", "", ON_EC2),
    ]
    assert may(*((role, *request) for role in HOSTS for request in forbidden)) == {False}


def test_our_functions_can_delete_a_copy_and_hand_it_over_but_never_read_one(may):
    key = f"{OWN}/a.tar.enc"
    assert may(
        ("sweep", "DeleteObject", key, {}),
        ("sweep", "DeleteObject", f"{key}.key", {}),
        ("sweep", "ListBucket", "", {"s3:prefix": key}),
        ("react", "PutObjectTagging", key, {"s3:RequestObjectTagKeys": [HANDED_OVER]}),
        ("wide", "GetObject", f"{key}.key", {}),  # an administrator
    ) == {True}
    assert may(
        ("sweep", "GetObject", key, {}),
        ("researcher", "GetObject", key, {}),
        ("bare", "GetObject", key, {}),
        ("sweep", "DeleteObject", "datasets/a.tar", {}),
        ("sweep", "ListBucket", "", {"s3:prefix": "datasets/"}),
    ) == {False}


def test_a_host_can_seal_a_secret_through_s3_and_never_open_one(full):
    through_s3 = {"kms:ViaService": f"s3.{REGION}.amazonaws.com"}
    asked = [("GenerateDataKey", through_s3), ("GenerateDataKey", {}), ("Decrypt", through_s3)]
    key = arn("kms", "key/WardenHostCheckCopiesKey")
    requests = [
        {"role": "host", "action": f"kms:{name}", "resource": key, "context": context} for name, context in asked
    ]
    assert evaluated(policies_of(full), requests) == [True, False, False]
