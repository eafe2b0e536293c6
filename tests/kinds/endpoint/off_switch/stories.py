from gpu_warden.clock import now
from gpu_warden.core.resource import Resource
from gpu_warden.kinds.endpoint.starter import EndpointWaker
from gpu_warden.operations.status.overview import explain
from tests.kinds.endpoint.stories import MAIN, owner_tracks, publish_requests

ID = "endpoint/chat"
IN_AN_HOUR = {"gpu-warden:idle-after": "1h"}


def dev(aws, tags=IN_AN_HOUR, name="chat", requests=(), **more):
    served = aws.endpoint(name, "plain", role="dev", tags=tags, **more)
    for part in served.parts:
        publish_requests(aws, served, requests, variant=part.name)
    return served


def tuned(aws, tags=IN_AN_HOUR):
    """Its weights, counts and autoscaling have all been changed since it was made."""
    served = dev(aws, {"team": "search", **tags}, parts=["main", "canary"], count=1)
    main, canary = served.parts
    main.weight, canary.weight = 9, 0.5
    main.desired = main.running = 3
    served.deployment = {"AutoRollbackConfiguration": {"Alarms": [{"AlarmName": "errors"}]}}
    target = owner_tracks(aws, MAIN, 2, 6)
    action = {"ScheduledActionName": "sundays", "Schedule": "cron(0 8 ? * SUN *)", "Timezone": "Europe/Berlin"}
    aws.scaling.put_scheduled_action(target | action | {"ScalableTargetAction": {"MinCapacity": 4, "MaxCapacity": 6}})
    return served


def ask(aws):
    """As Slack's Start does, which leaves the work to the stack."""
    return aws.deployment.service(EndpointWaker).start(Resource(ID, "chat"), now(), "Ada")


def decision_of(aws):
    return explain(aws.as_a_person(), Resource(ID, "chat")).decision


def deletion_of(aws):
    record = aws.records("endpoint").get(ID)
    return record and record.state.deletion
