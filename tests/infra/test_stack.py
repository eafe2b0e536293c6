import ast
import json
import re
import subprocess
import sys
import tomllib
from hashlib import sha256
from pathlib import Path

import cdk_nag
import pytest
from aws_cdk import Acknowledgment, Validations
from moto.events.models import EventPattern

from gpu_warden import __version__
from gpu_warden.aws.parameters import read_published
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.checking import checked_settings, parse_settings, setting_names
from gpu_warden.store.settings_file import SettingsFile, public_holidays
from tests.company import SETTINGS
from tests.infra.conftest import EVERYTHING, ROOT, stacks_for, synthesized

WILDCARD = "Narrowed by a tag condition or a name prefix, or AWS has no narrower resource; see docs/permissions.md"
ACCEPTED = {
    "AwsSolutions-KMS5": "Each rotation adds to the key's monthly price, and it protects only a few small objects",
    "AwsSolutions-L1": "Python 3.13 is supported until mid-2029, and is what the bundle is built for",
    "AwsSolutions-S1": "Access logs need a second bucket. CloudTrail can log the reads of copies instead",
    "AwsSolutions-SMG4": "Slack issues these credentials, and offers no way to rotate them from here",
}
ACCEPTED_WILDCARDS = [
    r"\*",
    r".*:(ec2:.*:(instance|volume|snapshot|spot-instances-request)|scheduler:.*:schedule/gpu-warden)/\*",
    r".*:sagemaker:.*:(endpoint|endpoint-config|inference-component|notebook-instance|training-job|app/\*/\*/\w+)/\*",
    r".*:autoscaling:.*:autoScalingGroup:\*:autoScalingGroupName/\*",
    r".*:ssm:.*:session/\*",
    r".*:s3:::saved/<ec2:SourceInstanceARN>/\*",
    r".*:s3:::\*(/arn:.*:instance/\*\.tar\*)?",  # an earlier save_bucket may still hold copies
    r".*:ssm:.*:parameter/gpu-warden/deployment\*",
    r".*:license-manager:.*:license-configuration:\*",
    r".*:alarm:gpu-warden-(idle|wake)-\*",
    r".*:role/aws-service-role/sagemaker.application-autoscaling.amazonaws.com/\*",
    r"<Warden\w+Function\w+\.Arn>:\*",  # a schedule may invoke any version of its own function
]


def test_cdk_nag_finds_nothing_but_what_is_accepted_with_a_reason(tmp_path):
    def findings(acknowledged):
        (stack,) = stacks_for(tmp_path, EVERYTHING)
        for rule, reason in acknowledged.items():
            Validations.of(stack).acknowledge(Acknowledgment(id=rule, reason=reason))
        return {violation.rule_name for violation in cdk_nag.AwsSolutionsChecks().validate_scope(stack).violations}

    found, pattern = findings({}), rf"AwsSolutions-IAM5\[Resource::({'|'.join(ACCEPTED_WILDCARDS)})\]"
    assert ACCEPTED.keys() <= found
    assert findings(ACCEPTED | {rule: WILDCARD for rule in found if re.fullmatch(pattern, rule)}) == set()


def test_cfn_lint_is_clean(plain, full, with_hub, tmp_path):
    for name, template in (("plain", plain), ("full", full), ("hub", with_hub["platform"])):
        (tmp_path / f"{name}.json").write_text(json.dumps(template))
    # W3005: CDK itself adds a DependsOn that a reference already implies.
    command = [Path(sys.executable).with_name("cfn-lint"), "--ignore-checks=W3005", "-t", *tmp_path.glob("*.json")]
    linted = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


def test_the_table_outlives_the_stack_and_can_be_rolled_back(plain):
    (table,) = [resource for resource in plain["Resources"].values() if resource["Type"] == "AWS::DynamoDB::Table"]
    assert table["DeletionPolicy"] == "RetainExceptOnCreate"
    assert table["Properties"]["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]
    assert table["Properties"]["TimeToLiveSpecification"] == {"AttributeName": "expires", "Enabled": True}


def test_schedules_follow_the_settings_and_every_delivery_is_bounded(full):
    schedules = {schedule["Description"][12:]: schedule for schedule in full.of_type("Scheduler::Schedule")}
    assert {name: schedule["ScheduleExpression"] for name, schedule in schedules.items()} == {
        "sweep": "rate(5 minutes)",
        "endpoints": "rate(5 minutes)",
        "clusters": "rate(5 minutes)",
        "jobs": "rate(10 minutes)",
        "the usage record": "rate(1 hour)",
        "digest": "cron(0,20,40 8 * * ? *)",
    }
    assert schedules["digest"]["ScheduleExpressionTimezone"] == "Europe/Berlin"
    for target in [schedule["Target"] for schedule in schedules.values()] + [
        rule["Targets"][0] for rule in full.of_type("Events::Rule")
    ]:
        assert (target["RetryPolicy"]["MaximumEventAgeInSeconds"], "DeadLetterConfig" in target) == (300, True)


def test_each_sample_event_from_the_bus_reaches_its_handler_and_no_other(plain):
    def reached(event):
        for rule in plain.of_type("Events::Rule"):
            pattern = rule["EventPattern"]
            shared = {key: value for key, value in pattern.get("detail", {}).items() if key != "$or"}
            branches = [pattern | {"detail": shared | branch} for branch in pattern.get("detail", {}).get("$or", [{}])]
            if any(EventPattern.load(json.dumps(branch)).matches_event(_without_lists(event)) for branch in branches):
                yield re.match(r"Warden(\w+)Function", rule["Targets"][0]["Arn"]["Fn::GetAtt"][0])[1].lower()

    samples = {path.stem: json.loads(path.read_text()) for path in (ROOT / "events").glob("*.json")}
    from_the_bus = {name: event for name, event in samples.items() if "detail-type" in event}
    assert len(from_the_bus) >= len(plain.of_type("Events::Rule"))
    for name, event in from_the_bus.items():
        assert list(reached(event)) == [name.partition(".")[0]], name


def _without_lists(node):
    """EventBridge looks inside lists, and moto's matcher does not. In each sample the last item matches."""
    if isinstance(node, dict):
        return {key: _without_lists(value) for key, value in node.items()}
    return _without_lists(node[-1]) if isinstance(node, list) else node


def test_silence_raises_an_alarm_and_every_alarm_reaches_the_topic(plain, full):
    assert plain.of_type("CloudWatch::Alarm", "HealthNoSweep")[0]["TreatMissingData"] == "breaching"
    assert [len(alarm["AlarmActions"]) for alarm in plain.of_type("CloudWatch::Alarm")] == [1] * 10
    assert (plain.of_type("SNS::Subscription"), full.of_type("SNS::Subscription")[0]["Endpoint"]) == (
        [],
        "platform@example.com",
    )


def test_the_public_url_exists_only_if_asked_for(plain, full):
    assert (len(plain.of_type("Lambda::Url")), len(full.of_type("Lambda::Url"))) == (0, 1)


def test_with_no_settings_it_rolls_the_agent_out_and_names_its_own_bucket(plain):
    (bucket,) = plain.of_type("S3::Bucket")
    assert ("BucketName" in bucket, len(plain.of_type("SSM::Association"))) == (False, 1)


@pytest.mark.parametrize(
    ("settings", "rollouts"),
    [
        ("dry_run = true", 0),
        ('stack.targets = [{ account = "111122223333", region = "us-east-1", dry_run = true }]', 0),
        ("dry_run = true\nmetrics.install_agent = true", 1),
    ],
)
def test_a_dry_run_installs_nothing_on_hosts_unless_that_is_asked_for(tmp_path, settings, rollouts):
    assert len(synthesized(tmp_path, settings).of_type("SSM::Association")) == rollouts


def test_the_rollout_appends_a_rollup_only_on_nvidia_hosts(full):
    check, *_, configure = full.of_type("SSM::Document", "HostsRollout")[0]["Content"]["mainSteps"]
    assert "nvidia-smi" in check["inputs"]["runCommand"][0]
    assert configure["inputs"]["documentParameters"]["action"] == "configure (append)"
    metrics = json.loads(full.of_type("SSM::Parameter", "HostsAgent")[0]["Value"])["metrics"]
    assert (metrics["namespace"], metrics["aggregation_dimensions"]) == ("Lab", [["InstanceId"]])
    assert "append_dimensions" not in metrics  # there, it would change the dimensions of the host's other metrics


def test_without_the_check_and_the_rollout_nothing_runs_on_a_host_and_earlier_copies_stay(plain, tmp_path):
    off = synthesized(tmp_path, "host_check.enabled = false\nmetrics.install_agent = false")
    assert (off.of_type("SSM::Document"), "SendCommand" in json.dumps(off.statements("sweep"))) == ([], False)
    assert off.of_type("S3::Bucket") == plain.of_type("S3::Bucket")


def test_documents_fit_and_no_parameter_can_carry_a_command(full):
    documents = full.of_type("SSM::Document")
    assert [document.get("Name") for document in documents] == [
        "gpu-warden-check",
        "gpu-warden-save",
        "gpu-warden-restore",
        None,
    ]
    assert {document["UpdateMethod"] for document in documents} == {"NewVersion"}
    for content in (document["Content"] for document in documents):
        assert len(json.dumps(content)) < 62_000  # of 64 KB
        for parameter in content.get("parameters", {}).values():
            assert re.fullmatch(r"\^(\[0-9,?\]\{[0-9,]+\}|[A-Z])+\$", parameter["allowedPattern"])
        for step in content["mainSteps"]:
            script = ast.parse("\n".join(step["inputs"].get("runCommand", [])[1:-1]))
            names = [node.name for node in script.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
            names += [node.targets[0].id for node in script.body if isinstance(node, ast.Assign)]
            assert len(names) == len(set(names))  # its modules are joined into one


def test_no_rule_deletes_a_copy_and_copies_outlive_the_stack_with_their_protection(plain):
    (rule,) = plain.of_type("S3::Bucket")[0]["LifecycleConfiguration"]["Rules"]
    assert rule == {"Status": "Enabled", "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 1}}
    lasting = ("AWS::S3::", "AWS::KMS::Key")
    kept = [
        resource["DeletionPolicy"] for resource in plain["Resources"].values() if resource["Type"].startswith(lasting)
    ]
    assert kept == ["RetainExceptOnCreate"] * 3


def test_the_dashboard_has_the_five_numbers_the_budget_and_savings(full):
    body = json.dumps(full.of_type("CloudWatch::Dashboard"))
    for part in (
        "SEARCH",
        "CostPerEffectiveGpuHour",
        "IdleHosts",
        "MinutesToStop",
        "MonthSpend",
        "9000",
        "SavedDollars",
    ):
        assert part in body


def test_each_target_gets_a_stack(tmp_path):
    targets = '{ account = "111122223333", region = "us-east-1" }, { account = 444455556666, region = "EU-West-1" }'
    stacks = stacks_for(tmp_path, f"stack.targets = [{targets}]")
    assert [(stack.account, stack.region) for stack in stacks] == [
        ("111122223333", "us-east-1"),
        ("444455556666", "eu-west-1"),
    ]


def test_a_bad_setting_fails_at_synth(tmp_path):
    with pytest.raises(Unreadable, match=r"gpu-warden.toml: dryrun: no such setting \(did you mean dry_run"):
        stacks_for(tmp_path, "dryrun = true")


def test_the_shipped_settings_file_shows_every_key_with_its_true_default():
    lines = [re.sub(r"^# (?=\w+ = |\[\[)", "", line) for line in (ROOT / "gpu-warden.toml").read_text().splitlines()]
    assert parse_settings("\n".join(line for line in lines if "# example" not in line)) == Settings()
    shown = tomllib.loads("\n".join(lines))
    (shown["policy"],) = shown["policy"]
    (shown["cluster"],) = shown["cluster"]
    names = {*shown, *(f"{table}.{key}" for table, keys in shown.items() if isinstance(keys, dict) for key in keys)}
    assert names == {name for name in setting_names() if name.count(".") < 2}
    assert parse_settings("\n".join(lines), public_holidays).stack.targets


def test_the_bundle_pins_what_the_lock_pins():
    locked = {
        package["name"]: package.get("version") for package in tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    }
    pinned = dict(
        re.findall(r"^([\w-]+)==(\S+)", (ROOT / "infra/gpu_warden_cdk/requirements.txt").read_text(), re.MULTILINE)
    )
    assert "boto3" in pinned
    assert pinned.items() <= locked.items(), "Run `make lock`."


def test_what_cannot_be_replaced_keeps_its_logical_id(full):
    lines = Path(__file__).with_name("logical-ids.txt").read_text().splitlines()
    released = dict(line.split() for line in lines if not line.startswith("#"))
    current = {name: resource["Type"] for name, resource in full["Resources"].items()}
    assert {"AWS::DynamoDB::Table", "AWS::CloudFormation::CustomResource"} <= set(released.values())
    assert released.items() <= current.items()


@pytest.mark.parametrize(("pattern", "hint"), [("p55.*", "p5.*"), ("p5.48xlarg", "p5.48xlarge")])
def test_a_type_that_does_not_exist_fails_at_synth(tmp_path, pattern, hint):
    with pytest.raises(Unreadable, match=rf'policy "big": .* can never match.*did you mean {re.escape(hint)}'):
        stacks_for(tmp_path, f'[[policy]]\nname = "big"\ninstance_types = ["ml.g5.*", "{pattern}"]')


def test_200_policies_fit_in_parameters_and_commands_read_them_whole(aws, tmp_path):
    names = [sha256(bytes([number])).hexdigest() + "{{}}" for number in range(200)]
    policies = (
        f'[[policy]]\nname = "{name}"\nmatch = {{ team = "{name}" }}\nholidays = [2027-12-24]' for name in names
    )
    settings = "\n".join(policies)
    parameters = synthesized(tmp_path, settings).of_type("SSM::Parameter", "Deployment")
    for parameter in parameters:
        parts = parameter["Value"]["Fn::Join"][1] if isinstance(parameter["Value"], dict) else [parameter["Value"]]
        value = "".join(part if isinstance(part, str) else "t" * 255 for part in parts)
        assert (len(value) <= 4096, "{{" in value) == (True, False)
        aws.session.client("ssm").put_parameter(Name=parameter["Name"], Value=value, Type="String")
    assert len(parameters) > 2
    assert checked_settings(read_published(aws.deployment.clients).settings) == parse_settings(settings)


def test_only_the_hub_has_a_slack_url_and_a_daily_schedule(with_hub):
    def daily(template):
        return [
            schedule["Description"] for schedule in template.of_type("Scheduler::Schedule") if "cron" in str(schedule)
        ]

    assert [len(template.of_type("Lambda::Url")) for template in with_hub.values()] == [1, 0, 0]
    assert [daily(template) for template in with_hub.values()] == [["gpu-warden: hub"], [], []]


def test_a_hub_keeps_each_stacks_table_secret_and_clean_up(plain, with_hub):
    lasting = ("AWS::DynamoDB::Table", "AWS::SecretsManager::Secret", "AWS::CloudFormation::CustomResource")
    for template in with_hub.values():
        assert all(
            template["Resources"][key] == resource
            for key, resource in plain["Resources"].items()
            if resource["Type"] in lasting
        )
        assert "FunctionName" not in template.of_type("Lambda::Function", "CleanupFunction")[0]


def test_a_targets_budget_is_on_its_own_dashboard_only(with_hub):
    assert ["9000" in json.dumps(template.of_type("CloudWatch::Dashboard")) for template in with_hub.values()] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('hub = "platform"', 'hub = "platfrom"', "did you mean platform"),
        ('name = "product"', 'name = "Research"', "two targets"),
    ],
)
def test_a_hub_or_a_name_that_is_unclear_fails_at_synth(tmp_path, old, new, words):
    with pytest.raises(Unreadable, match=words):
        stacks_for(tmp_path, SETTINGS.replace(old, new))


def test_a_cluster_adds_a_function_whose_role_joins_a_group_and_gets_no_access_policy(plain, full):
    assert (plain.of_type("Lambda::Function", "Clusters"), plain.of_type("EKS::AccessEntry")) == ([], [])
    (function,) = full.of_type("Lambda::Function", "Clusters")
    assert function["Handler"] == "gpu_warden.handlers.clusters.handler"
    assert function["VpcConfig"] == {"SecurityGroupIds": ["sg-0a1b2c3d"], "SubnetIds": ["subnet-0a1b2c3d"]}
    assert full.of_type("EKS::AccessEntry") == [
        {"ClusterName": name, "KubernetesGroups": ["gpu-warden"], "PrincipalArn": function["Role"]}
        for name in ("research", "serving")
    ]


def test_the_way_into_a_cluster_outlasts_the_cleanup_that_wakes_its_workloads(full):
    resources = full["Resources"]
    (cleanup,) = (
        resource for resource in resources.values() if resource["Type"] == "AWS::CloudFormation::CustomResource"
    )
    entries = {name for name, resource in resources.items() if resource["Type"] == "AWS::EKS::AccessEntry"}
    assert set() < entries < set(cleanup["DependsOn"])
    assert len(cleanup["Properties"]["Clusters"]) == len(entries)
    assert "GPU_WARDEN_CLUSTERS" in full.of_type("Lambda::Function", "Cleanup")[0]["Environment"]["Variables"]


def test_the_clusters_function_gets_only_the_rights_that_its_clusters_need(tmp_path):
    template = synthesized(tmp_path, '[[cluster]]\nname = "research"\nprometheus = "http://prometheus.example.com"')
    rights = json.dumps(template.statements("clusters"))
    assert [word for word in ("aps:", "cloudwatch:", "NetworkInterface", ":cluster/research") if word in rights] == [
        ":cluster/research"
    ]
    assert "VpcConfig" not in template.of_type("Lambda::Function", "Clusters")[0]


def test_a_cluster_is_read_by_its_own_targets_stack_alone(tmp_path):
    stacks = stacks_for(tmp_path, SETTINGS + '\n[[cluster]]\nname = "main"\ntarget = "Research"')
    assert [bool(stack.node.find_child("Warden").node.try_find_child("Clusters")) for stack in stacks] == [
        False,
        True,
        False,
    ]
    published = SettingsFile.read(tmp_path / "gpu-warden.toml").for_commands()
    assert checked_settings(published).for_target(stacks[1].account, stacks[1].region).cluster[0].name == "main"


def test_the_stack_shows_its_version(plain):
    (parameter,) = plain.of_type("SSM::Parameter", "Deployment")
    assert plain["Outputs"]["GpuWardenVersion"]["Value"] == __version__
    assert f'"release": "{__version__}"' in parameter["Value"]["Fn::Join"][1][-1]


def test_commands_are_given_the_targets_but_no_profile_or_address(tmp_path):
    target = '{ account = "111122223333", region = "us-east-1", name = "lab", profile = "lin" }'
    (tmp_path / "gpu-warden.toml").write_text(f'[stack]\nalarm_email = "lin@example.com"\ntargets = [{target}]')
    published = SettingsFile.read(tmp_path / "gpu-warden.toml").for_commands()
    assert published == {"stack": {"targets": ({"account": "111122223333", "region": "us-east-1", "name": "lab"},)}}
