"""Each case names exactly the roles that may make a call, so it also shows that no other role may."""

from tests.infra.conftest import listed
from tests.infra.iam.evaluator import (
    EVERYTHING_ALLOWED,
    FUNCTIONS,
    REGION,
    Request,
    arn,
    evaluated,
    policies_of,
    role_arn,
    roles_allowed,
)

NOBODY = set()
ON_HOSTS = {"sweep", "react"}
ON_ENDPOINTS = {"endpoints", "cleanup"}
THIS_HOST = "i-0aaaaaaaaaaaaaaaa"
SNAPSHOT = f"arn:aws:ec2:{REGION}::snapshot/snap-0a"
FINISHED = "gpu-warden:finished"
CASES = {}


def case(name, roles, *requests):
    assert name not in CASES
    CASES[name] = (roles, requests)


def tagged(role):
    return {"aws:ResourceTag/gpu-warden": role} if role else {}


def on_host(action, role=None, host=THIS_HOST, context=None):
    return Request(
        f"ec2:{action}", arn("ec2", f"instance/{host}"), {"ec2:InstanceID": host, **tagged(role), **(context or {})}
    )


def on_sagemaker(action, resource, role=None):
    return Request(f"sagemaker:{action}", arn("sagemaker", resource), tagged(role))


def on_alarm(action, name, *alarm_actions):
    context = {"cloudwatch:AlarmActions": alarm_actions} if alarm_actions else {}
    return Request(f"cloudwatch:{action}", arn("cloudwatch", f"alarm:{name}"), context)


def on_target(action, namespace):
    context = {"application-autoscaling:service-namespace": namespace}
    return Request(f"application-autoscaling:{action}", arn("application-autoscaling", "scalable-target/0a"), context)


def via_a_service(request):
    return request._replace(context={**request.context, "aws:ViaAWSService": "true"})


def scaling_policy(resource):
    return arn("autoscaling", f"scalingPolicy:0a-0b:resource/{resource}:policyName/gpu-warden-wake")


def host_cases():
    licence = Request("ec2:StartInstances", arn("license-manager", "license-configuration:lic-0a"))
    for role in ("dev", "Dev", "training", "watch", "off", None):
        is_training = role == "training"
        stoppers = ON_HOSTS if role in ("dev", "Dev", "training") else NOBODY
        terminators = ON_HOSTS if is_training else NOBODY
        spot_request = arn("ec2", "spot-instances-request/sir-0a")
        case(f"stop a host tagged {role}", stoppers, on_host("StopInstances", role))
        case(f"start a host tagged {role}", stoppers, on_host("StartInstances", role))
        case(f"start a licensed host tagged {role}", stoppers, on_host("StartInstances", role), licence)
        case(f"terminate a host tagged {role}", terminators, on_host("TerminateInstances", role))
        case(
            f"cancel a Spot request tagged {role}",
            terminators,
            Request("ec2:CancelSpotInstanceRequests", spot_request, tagged(role)),
        )
        case(
            f"snapshot a host tagged {role}",
            terminators,
            on_host("CreateSnapshots", role),
            Request("ec2:CreateSnapshots", arn("ec2", "volume/vol-0a")),
            Request("ec2:CreateSnapshots", SNAPSHOT),
            Request("ec2:CreateTags", SNAPSHOT, {"ec2:CreateAction": "CreateSnapshots"}),
        )
    ours = {"aws:ResourceTag/gpu-warden:snapshot-of": THIS_HOST}
    case("delete our snapshot", {"sweep"}, Request("ec2:DeleteSnapshot", SNAPSHOT, ours))
    case("delete another snapshot", NOBODY, Request("ec2:DeleteSnapshot", SNAPSHOT, tagged("training")))
    case("tag an existing snapshot", NOBODY, Request("ec2:CreateTags", SNAPSHOT))
    case("lift protection", NOBODY, on_host("ModifyInstanceAttribute", "training"))
    case("ask for a fleet's type", {*ON_HOSTS, "digest"}, Request("ec2:DescribeFleets"))
    for_ec2 = {"kms:GrantIsForAWSResource": "true"}
    case(
        "grant a listed key to EC2",
        {*ON_HOSTS, "researcher"},
        Request("kms:CreateGrant", arn("kms", "key/1234abcd"), for_ec2),
    )
    case("grant a listed key to anyone", NOBODY, Request("kms:CreateGrant", arn("kms", "key/1234abcd")))
    case("grant another key", NOBODY, Request("kms:CreateGrant", arn("kms", "key/other"), for_ec2))


def alarm_cases():
    idle = f"gpu-warden-idle-{THIS_HOST}"
    wake = "gpu-warden-wake-inference-component/chat"
    wakes_it = scaling_policy("sagemaker/inference-component/chat")
    case("put an idle alarm", ON_HOSTS, on_alarm("PutMetricAlarm", idle))
    case("delete an idle alarm", {*ON_HOSTS, "cleanup"}, on_alarm("DeleteAlarms", idle))
    case("put a wake alarm", {"endpoints"}, on_alarm("PutMetricAlarm", wake, wakes_it))
    case("delete a wake alarm", ON_ENDPOINTS, on_alarm("DeleteAlarms", wake))
    case("replace another alarm", NOBODY, on_alarm("PutMetricAlarm", "orders"))
    case("delete another alarm", NOBODY, on_alarm("DeleteAlarms", "orders"))
    # CloudWatch carries an alarm's actions out itself, so our tag conditions would not bind them.
    forbidden = {
        "terminates a host": f"arn:aws:automate:{REGION}:ec2:terminate",
        "scales an ECS service": scaling_policy("ecs/service/shop/orders"),
        "invokes a function": arn("lambda", "function:other"),
    }
    for what, action in forbidden.items():
        case(f"put an idle alarm that {what}", NOBODY, on_alarm("PutMetricAlarm", idle, action))
        case(f"put a wake alarm that also {what}", NOBODY, on_alarm("PutMetricAlarm", wake, wakes_it, action))


def endpoint_cases():
    undoing = ("RegisterScalableTarget", "DeregisterScalableTarget", "DeleteScalingPolicy", "DeleteScheduledAction")
    for action in (*undoing, "PutScalingPolicy", "PutScheduledAction"):
        case(f"{action} for SageMaker", ON_ENDPOINTS, on_target(action, "sagemaker"))
        case(f"{action} for ECS", NOBODY, on_target(action, "ecs"))
    variant = on_sagemaker("UpdateEndpointWeightsAndCapacities", "endpoint/chat")
    component = on_sagemaker("UpdateInferenceComponentRuntimeConfig", "inference-component/chat")
    case("resize an untagged variant", ON_ENDPOINTS, variant)
    case("resize an untagged component", ON_ENDPOINTS, component)
    probes = [on_alarm(action, "TargetTracking-0a") for action in ("PutMetricAlarm", "DeleteAlarms", "DescribeAlarms")]
    case("pass autoscaling's test of its caller", ON_ENDPOINTS, *map(via_a_service, [*probes, variant, component]))
    for action in ("AddTags", "DeleteEndpoint", "UpdateEndpoint"):
        case(f"{action} on an endpoint", NOBODY, on_sagemaker(action, "endpoint/chat", "inference"))


def notebook_and_job_cases():
    for role in ("dev", "training", "watch", None):
        notebook = on_sagemaker("StopNotebookInstance", "notebook-instance/lab", role)
        job = on_sagemaker("StopTrainingJob", "training-job/tune", role)
        case(f"stop a notebook tagged {role}", {"endpoints"} if role == "dev" else NOBODY, notebook)
        case(f"stop a job tagged {role}", {"jobs"} if role == "training" else NOBODY, job)
    for app in ("JupyterLab", "jupyterlab", "CodeEditor", "codeeditor"):
        case(f"stop a {app} app", {"endpoints"}, on_sagemaker("DeleteApp", f"app/d-0a/lab/{app}/default"))
    case("stop a Canvas app", NOBODY, on_sagemaker("DeleteApp", "app/d-0a/JupyterLab/Canvas/default"))
    case("delete a space", NOBODY, on_sagemaker("DeleteSpace", "space/d-0a/lab", "dev"))


def stack_cases():
    def secret(name):
        return Request("secretsmanager:GetSecretValue", arn("secretsmanager", f"secret:{name}-AbC123"))

    def pass_role(name, service):
        return Request("iam:PassRole", role_arn(name), {"iam:PassedToService": f"{service}.amazonaws.com"})

    def schedule(group):
        return Request("scheduler:CreateSchedule", arn("scheduler", f"schedule/{group}/once"))

    def invoke(name):
        return Request("lambda:InvokeFunction", arn("lambda", f"function:Warden{name}Function"))

    case(
        "write to the table",
        set(FUNCTIONS) - {"slack"},
        Request("dynamodb:PutItem", arn("dynamodb", "table/WardenTable")),
    )
    case(
        "keep uptimes",
        {*ON_HOSTS, "endpoints", "digest"},
        Request("dynamodb:BatchWriteItem", arn("dynamodb", "table/WardenTable")),
    )
    case("write to another table", NOBODY, Request("dynamodb:PutItem", arn("dynamodb", "table/orders")))
    case("read the Slack secret", set(FUNCTIONS), secret("gpu-warden/slack"))
    case("read a secret with a longer name", NOBODY, secret("gpu-warden/slack-old"))
    case("book a follow-up", {"react"}, schedule("gpu-warden"), pass_role("WardenFollowUpRole", "scheduler"))
    case("book in another group", NOBODY, schedule("default"))
    case("pass another role", NOBODY, pass_role("Admin", "scheduler"))
    case("pass our role to another service", NOBODY, pass_role("WardenFollowUpRole", "lambda"))
    case("invoke react", {"slack", "scheduler"}, invoke("React"))
    case("invoke clusters", {"react", "cleanup"}, invoke("Clusters"))
    case("invoke cleanup", NOBODY, invoke("Cleanup"))


def cases_on_the_host():
    def tagging(action, *keys, host=THIS_HOST):
        context = {"ec2:SourceInstanceARN": arn("ec2", f"instance/{THIS_HOST}")}
        if keys:
            context["aws:TagKeys"] = keys
        return on_host(action, "training", host, context)

    def publish(namespace):
        return Request("cloudwatch:PutMetricData", context={"cloudwatch:namespace": namespace})

    case("write its own marker", {"host"}, tagging("CreateTags", FINISHED))
    case("remove its own marker", NOBODY, tagging("DeleteTags", FINISHED))
    for action in ("CreateTags", "DeleteTags"):
        case(f"{action} of another host's marker", NOBODY, tagging(action, FINISHED, host="i-0bbbbbbbbbbbbbbbb"))
        case(f"{action} of the opt-in tag", NOBODY, tagging(action, "gpu-warden"))
        case(f"{action} of the marker and the opt-in tag", NOBODY, tagging(action, FINISHED, "gpu-warden"))
    case("remove all tags by naming none", NOBODY, tagging("DeleteTags"))
    case("publish GPU metrics", {"host"}, publish("Lab"))
    case("publish our own metrics", NOBODY, publish("GpuWarden"))


def command_cases():
    def document(name):
        return Request("ssm:SendCommand", arn("ssm", f"document/{name}"))

    for role in ("dev", "Training", "watch", "off", None):
        context = {"ssm:resourceTag/gpu-warden": role} if role else {}
        host = Request("ssm:SendCommand", arn("ec2", f"instance/{THIS_HOST}"), context)
        for name in ("gpu-warden-check", "gpu-warden-save", "gpu-warden-restore"):
            case(f"run {name} on {role}", ON_HOSTS if role in ("dev", "Training") else NOBODY, document(name), host)
    case("run any script", NOBODY, Request("ssm:SendCommand", f"arn:aws:ssm:{REGION}::document/AWS-RunShellScript"))
    case("run a document with a longer name", NOBODY, document("gpu-warden-check-2"))
    case("change our document", NOBODY, Request("ssm:UpdateDocument", arn("ssm", "document/gpu-warden-check")))


def researcher_cases():
    me = {"aws:PrincipalTag/owner": "a@example.com"}
    hosts = {
        "their own": ({"researcher"}, me, {"gpu-warden:owner": "A@example.com"}),
        "their own by the plain tag": ({"researcher"}, me, {"owner": "a@example.com"}),
        "another's": (NOBODY, me, {"gpu-warden:owner": "b@example.com"}),
        "another's by our tag": (NOBODY, me, {"gpu-warden:owner": "b@example.com", "owner": "a@example.com"}),
        "nobody's": (NOBODY, me, {}),
        "with no owner on either side": (NOBODY, {}, {}),
        "their own that has opted out": (NOBODY, me, {"gpu-warden": "off", "owner": "a@example.com"}),
    }
    tag_keys = {"ec2:StartInstances": "aws:ResourceTag", "ssm:StartSession": "ssm:resourceTag"}
    tag_keys["ssm:GetConnectionStatus"] = "ssm:resourceTag"
    for name, (roles, caller, tags) in hosts.items():
        for action, prefix in tag_keys.items():
            context = caller | {f"{prefix}/{key}": value for key, value in ({"gpu-warden": "watch"} | tags).items()}
            case(f"{action} on {name}", roles, Request(action, arn("ec2", f"instance/{THIS_HOST}"), context))
        context = caller | {f"ssm:resourceTag/{key}": value for key, value in ({"gpu-warden": "watch"} | tags).items()}
        host = Request("ssm:SendCommand", arn("ec2", f"instance/{THIS_HOST}"), context)
        for document, who in {"restore": roles, "save": NOBODY, "check": NOBODY}.items():
            sending = Request("ssm:SendCommand", arn("ssm", f"document/gpu-warden-{document}"))
            case(f"send {document} to {name}", who, sending, host)
    for name, roles in {"AWS-StartSSHSession": {"researcher"}, "AWS-StartInteractiveCommand": NOBODY}.items():
        case(f"open {name}", roles, Request("ssm:StartSession", f"arn:aws:ssm:{REGION}::document/{name}"))


def cluster_cases():
    for name, roles in (("research", {"clusters"}), ("another", NOBODY)):
        case(f"describe the cluster {name}", roles, Request("eks:DescribeCluster", arn("eks", f"cluster/{name}")))
    for name, roles in (("ws-12345678-abcd", {"clusters"}), ("ws-another", NOBODY)):
        case(f"query the workspace {name}", roles, Request("aps:QueryMetrics", arn("aps", f"workspace/{name}")))
    interface = arn("ec2", "network-interface/eni-0a")
    from_our_code = {"lambda:SourceFunctionArn": arn("lambda", "function:clusters")}
    case("Lambda deletes a network interface", {"clusters"}, Request("ec2:DeleteNetworkInterface", interface))
    case(
        "our code deletes a network interface", NOBODY, Request("ec2:DeleteNetworkInterface", interface, from_our_code)
    )


host_cases()
command_cases()
researcher_cases()
alarm_cases()
endpoint_cases()
notebook_and_job_cases()
cluster_cases()
stack_cases()
cases_on_the_host()


def test_each_call_is_allowed_to_exactly_the_roles_that_need_it(full):
    allowed = roles_allowed(full, {name: requests for name, (_, requests) in CASES.items()})
    assert allowed == {name: roles for name, (roles, _) in CASES.items()}


def test_every_granted_action_exists_and_each_listing_works_for_its_role(full):
    granted = {
        role: {action for statement in policy["Statement"] for action in listed(statement["Action"])}
        for role, policy in policies_of(full).items()
    }
    allowed = roles_allowed(full, {action: [Request(action)] for actions in granted.values() for action in actions})
    for role, actions in granted.items():
        listings = {action for action in actions if action.partition(":")[2].startswith(("Describe", "List"))}
        listings -= {"eks:DescribeCluster", "s3:ListBucket"}  # only of our clusters and copies, which cases check
        assert {action for action in listings if role not in allowed[action]} == set()


def test_a_researcher_who_may_tag_hosts_still_cannot_make_one_their_own(full):
    policy = policies_of(full)["researcher"]
    policy["Statement"].append(EVERYTHING_ALLOWED)
    contexts = [{"aws:TagKeys": keys} for keys in (["Owner"], ["team", "gpu-warden:owner"], ["gpu-warden:hours"])]
    contexts.append({"aws:TagKeys": ["owner"], "ec2:CreateAction": "RunInstances"})
    requests = [{"role": "researcher", **on_host("CreateTags", context=context)._asdict()} for context in contexts]
    assert evaluated({"researcher": policy}, requests) == [False, False, True, True]
