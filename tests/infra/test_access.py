"""A kind's access.py is all that the stack needs to know of it."""

from gpu_warden import kinds
from gpu_warden.aws.access import Access, Never, allow, arn, tag_changes
from tests.infra.conftest import listed, synthesized


def test_a_new_kind_gets_its_rights_and_triggers_but_not_what_it_must_never_do(tmp_path, monkeypatch):
    services = arn("ecs", "service/*")
    rights = [allow("ecs", "UpdateService", services), Never("delete a service", "ecs:DeleteService", services)]
    access = Access({"jobs": rights}, events={"ServiceTags": tag_changes("jobs", "ecs", "service")})
    imported = kinds._imported
    monkeypatch.setitem(kinds.FOLDERS, "ecs", "jobs")
    monkeypatch.setattr(kinds, "_imported", lambda path: (lambda _: access) if ".ecs." in path else imported(path))

    template = synthesized(tmp_path, "")

    actions = {action for statement in template.statements("jobs") for action in listed(statement["Action"])}
    assert {action for action in actions if action.startswith("ecs:")} == {"ecs:UpdateService"}
    assert "sagemaker:StopTrainingJob" in actions
    (rule,) = template.of_type("Events::Rule", "TriggersServiceTags")
    assert rule["EventPattern"]["detail"]["service"] == ["ecs"]
    assert "${AWS::" not in str(template.statements("jobs"))
