"""Earlier releases stored some causes only as sentences. Those get their codes when they are opened."""

import json

import pytest

from gpu_warden.kinds.host.stored import StoredPutBack
from gpu_warden.kinds.workload.stored import StoredCluster, StoredPark, StoredWorkload
from gpu_warden.store.format import StoredControl, StoredRefusal
from tests.stories import store, told

AT = "2027-01-12T09:00:00Z"
TRY = {"boot": AT, "tries": 1, "began": AT}
PARK = {"at": AT, "switch_kind": "Deployment", "uid": "1"}
DELETED = ("EKS", "EKS has no cluster called research in eu-west-1.", "")
UNDESCRIBED = ("EKS", "EKS did not describe it: Throttled.", "")


@pytest.mark.parametrize(
    ("model", "data", "field", "code"),
    [
        (StoredPutBack, TRY | {"failure": "S3 answered AccessDenied"}, "failure_code", "s3"),
        (StoredPutBack, TRY | {"failure": "no local disk is mounted at /nvme"}, "failure_code", "not-mounted"),
        (StoredPutBack, TRY | {"failure": "tar: /nvme/S3: Cannot open"}, "failure_code", ""),
        (StoredPark, PARK | {"waking": "Its working hours are beginning."}, "waking_for_hours", True),
        (StoredPark, PARK | {"waking": "Ada asked to wake it."}, "waking_for_hours", False),
        (StoredWorkload, {"reverted": "Argo CD started it again after it was parked."}, "reverted_by", "argo"),
        (StoredWorkload, {"reverted": 'The program "Flux" started it again after it was parked.'}, "reverted_by", ""),
        (StoredCluster, {"problems": [DELETED]}, "is_deleted", True),
        (StoredCluster, {"problems": [UNDESCRIBED]}, "is_deleted", False),
        (StoredControl, {"paused": True, "by": "stack deletion"}, "for_deletion", True),
        (StoredControl, {"paused": True, "by": "Ada"}, "for_deletion", False),
        (StoredRefusal, {"action": "stop", "message": "UnauthorizedOperation (No)."}, "code", "UnauthorizedOperation"),
    ],
)
def test_an_old_sentence_gets_its_code(model, data, field, code):
    assert getattr(model.model_validate_json(json.dumps(data)), field) == code


def test_an_open_finding_whose_key_was_a_sentence_is_not_posted_again_until_the_mistake_changes(aws):
    host = aws.host(tags={"gpu-warden:idle-after": "soon"})
    reason = 'The tag gpu-warden:idle-after = "soon" is unreadable.'
    old = {"tone": "finding", "headline": "has an unreadable tag", "reason": reason, "at": AT, "key": f"tag: {reason}"}
    store(aws, "host", host.id, json.dumps({"subject": {"id": host.id}, "state": {}, "findings": [old]}))
    aws.run(10)
    assert told(aws, host.id) == []
    host.tags["gpu-warden:idle-after"] = "later"
    aws.run(20)
    assert len(told(aws, host.id)) == 1
