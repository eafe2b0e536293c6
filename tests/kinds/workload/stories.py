"""For timelines in the simulated cluster. They begin at 10:00 on a Tuesday."""

from gpu_warden.core.units import DAY
from gpu_warden.engine.run import now
from tests.stories import history, minutes

CLUSTER = 'cluster = [{ name = "research" }]\n'
CHAT = "workload/research/ml/Deployment/chat"
UNTIL_11 = "daily 09:00-11:00"
OPENING = 23 * 60


def add(cluster, role="dev", kind="Deployment", name="chat", labels=(), age=DAY, **annotations):
    """It has been idle since it started."""
    labels = {**dict(labels), **({"gpu-warden": role} if role else {})}
    annotations = {f"gpu-warden/{key.replace('_', '-')}": text for key, text in annotations.items()}
    spec = {"replicas": 1} if kind == "Deployment" else {}
    return cluster.add(f"ml/{kind}/{name}", labels, annotations, started=now() - age, **spec)


def times_of(aws, event, resource=CHAT):
    return minutes(aws, [entry.at for entry in history(aws, resource) if entry.event == event])


def parks(aws, resource=CHAT):
    return times_of(aws, "stopped", resource)


def look_at(aws, minute):
    aws.wait(minute)
    aws.invoke("clusters")
