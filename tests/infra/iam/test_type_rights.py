"""Who may change a host's type, and write the tag that says which it gets next."""

from gpu_warden.core.tags import NEXT_TYPE
from tests.infra.iam.evaluator import Request, arn, roles_allowed

FUNCTIONS = {"sweep", "react"}
NOBODY = set()
NEW_TYPE = {"ec2:Attribute": "instanceType", "ec2:Attribute/InstanceType": "g5.xlarge"}
USER_DATA = {"ec2:Attribute": "userData", "ec2:Attribute/UserData": "#!/bin/sh"}


def on_host(action, role, context, owner="b@example.com"):
    tags = {"aws:ResourceTag/owner": owner} | ({"aws:ResourceTag/gpu-warden": role} if role else {})
    caller = {"aws:PrincipalTag/owner": "a@example.com"}
    return [Request(f"ec2:{action}", arn("ec2", "instance/i-0a"), caller | tags | context)]


def test_only_the_type_and_only_one_tag_of_opted_in_hosts_can_change(full):
    ours = {"aws:TagKeys": [NEXT_TYPE]}
    cases = {}
    for role in ("dev", "Training", "watch", "off", None):
        functions = FUNCTIONS if role in ("dev", "Training") else NOBODY
        cleanup = {"cleanup"} if functions else NOBODY
        owner = NOBODY if role in ("off", None) else {"researcher"}
        for whose, person in (("a@example.com", owner), ("b@example.com", NOBODY)):
            for name, roles, action, context in (
                ("type", functions | cleanup | person, "ModifyInstanceAttribute", NEW_TYPE),
                ("user data", NOBODY, "ModifyInstanceAttribute", USER_DATA),
                ("write the tag", functions | person, "CreateTags", ours),
                ("write more", NOBODY, "CreateTags", {"aws:TagKeys": [NEXT_TYPE, "gpu-warden"]}),
                ("remove the tag", FUNCTIONS | {"cleanup"} | person, "DeleteTags", ours),
                ("remove another", NOBODY, "DeleteTags", {"aws:TagKeys": ["gpu-warden:snooze-until"]}),
                ("remove all", NOBODY, "DeleteTags", {}),
            ):
                cases[f"{name}: {role}, of {whose}"] = roles, on_host(action, role, context, whose)
    allowed = roles_allowed(full, {name: requests for name, (_, requests) in cases.items()})
    assert allowed == {name: roles for name, (roles, _) in cases.items()}
