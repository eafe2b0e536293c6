"""Over random fleets, every report gives the same cost, and it is what a count of each minute gives."""

from collections import Counter
from random import Random

import pytest
from pytest import approx

from gpu_warden.clock import now
from gpu_warden.core.money.list_prices import FALLBACK
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.demo.nightly import training_job
from gpu_warden.operations.digest.parts import Digest
from gpu_warden.simulator.services.base import minute_of
from gpu_warden.simulator.services.cloudwatch import Series
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from tests.stories import react

CARDS = {"g5.xlarge": 1, "g5.12xlarge": 4, "p5.48xlarge": 8}
TYPES = tuple(CARDS)
LOADS = (TRAINING, IDLE, Load(gpu=(90, 90, 0, 0, 0, 0, 0, 0)))
TRAINING_PRICE = 1.697
ENDPOINT_PRICE = 1.408
DAY = 1440
END = 2 * DAY + 120
STEP = 30
WITHIN = 0.02


class Story:
    """Each host changes at most once in three hours, and keeps its type through an outage's second boot."""

    def __init__(self, aws, seed):
        self.aws = aws
        self.chance = Random(seed)
        begins = self.chance.randrange(300, 2000)
        self.outage = range(begins, begins + self.chance.randrange(200, 900))
        self.meter = Counter()  # dollars, by day and sort
        self.idle_gpu_hours = 0  # of hosts
        self.loads = {}
        self.changed = {}
        self.resized_unseen = set()
        self.jobs = []  # the minutes of each, and its price
        self.spot_share = None
        self.endpoint = aws.endpoint(shape="plain", role=None)
        self.endpoint.created = aws.start
        by_instance = Series(lambda at: [50] * self.endpoint.instances_in(at), first=minute_of(aws.start))
        variant = {"EndpointName": "chat", "VariantName": "main"}
        aws.cloudwatch.publish("/aws/sagemaker/Endpoints", "GPUUtilization", variant, by_instance)

    def live(self, minute):
        aws, chance = self.aws, self.chance
        aws.wait(minute)
        if minute == 0 or chance.random() < 0.004:
            self.spot_share = aws.ec2.spot_shares[now()] = chance.uniform(0.2, 0.9)
        if chance.random() < 0.003:
            (variant,) = self.endpoint.parts
            variant.running = variant.desired = chance.randint(1, 6)
            variant.counts.append((now(), variant.running))
        if chance.random() < 0.003:
            self.start_job(minute)
        host = self.change_a_host(minute) if chance.random() < 0.03 else None
        if minute not in self.outage:
            self.run_the_stack(minute, host)
        self.count(minute)

    def run_the_stack(self, minute, changed):
        if changed and self.chance.random() < 0.5:  # the other events are lost
            react(self.aws, changed)
        if minute % STEP == 0:
            self.aws.invoke("sweep")
            self.aws.invoke("endpoints")
        if minute % 240 == 60:
            self.aws.invoke("digest", {"source": "gpu-warden.usage"})

    def change_a_host(self, minute):
        aws, chance = self.aws, self.chance
        live = [host for host in aws.ec2.machines.values() if host.state != "terminated"]
        if len(live) < 5:
            if minute in self.outage:
                return None
            traits = {"layout": chance.choice(["rollup", "per-gpu"]), "spot": chance.choice(["", "persistent"])}
            load = chance.choice(LOADS)
            host = aws.host(None, chance.choice(TYPES), age=0 * HOUR, then=load, **traits)
            self.loads[host.id] = load
        elif minute - self.changed[(host := chance.choice(live)).id] < 180:
            return None
        elif chance.random() < 0.1:
            host.become("terminated", now())
        elif host.state == "running":
            host.become("stopped", now())
        else:
            self.start(host, minute)
        self.changed[host.id] = minute
        return host

    def start(self, host, minute):
        if self.chance.random() < 0.5 and (minute not in self.outage or host.id not in self.resized_unseen):
            self.aws.ec2.resize(host, self.chance.choice(TYPES))
        if minute in self.outage:
            self.resized_unseen.add(host.id)
        host.become("running", now())

    def start_job(self, minute):
        minutes = min(self.chance.randrange(30, 2000), END - 70 - minute)
        if minutes <= 0:
            return
        billed, pool = self.chance.choice([(1, 0), (1, 60), (0.3, 0)])
        more = {"BillableTimeInSeconds": round(minutes * 60 * billed), "EnableManagedSpotTraining": billed < 1}
        if pool:
            more["WarmPoolStatus"] = {"Status": "Terminated", "ResourceRetainedBillableTimeInSeconds": pool * 60}
        training_job(self.aws, f"fit-{now():%Y-%m-%d-%H-%M}", (now(), now() + minutes * MINUTE, True), **more)
        self.jobs.append((range(minute, minute + minutes + pool), TRAINING_PRICE * billed))

    def count(self, minute):
        running = [host for host in self.aws.ec2.machines.values() if host.state == "running"]
        uses = (self.loads[host.id].card(index) for host in running for index in range(CARDS[host.type]))
        self.idle_gpu_hours += sum(use == 0 for use in uses) / 60
        hourly = {
            "host": sum(FALLBACK[host.type] * (self.spot_share if host.spot else 1) for host in running),
            "endpoint": self.endpoint.instances * ENDPOINT_PRICE,
            "training": sum(price for minutes, price in self.jobs if minute in minutes),
        }
        self.meter.update({(minute // DAY, sort): dollars / 60 for sort, dollars in hourly.items()})

    def metered(self, sort=None, day=None):
        return sum(dollars for key, dollars in self.meter.items() if day in (None, key[0]) and sort in (None, key[1]))


def sort_of(resource_id):
    return {"endpoint": "endpoint", "job": "training"}.get(resource_id.partition("/")[0], "host")


@pytest.mark.starts("2027-01-12T00:00Z")
@pytest.mark.parametrize("seed", range(3))
def test_the_audit_the_showback_jobs_and_the_digest_agree_with_the_meter(aws, cli, seed):
    story = Story(aws, seed)
    for minute in range(END):
        story.live(minute)
    aws.wait(END)

    audited, shown = Counter(), Counter()
    audit, showback = cli("audit", "--json").data, cli("showback", "--json").data
    for line in audit["resources"]:
        audited[line["kind"]] += line["week_cost"] or 0
    for row in showback["rows"]:
        shown[sort_of(row["ResourceId"])] += row["ListCost"] or 0
    idle = sum(row["x_IdleGpuHours"] for row in showback["rows"] if sort_of(row["ResourceId"]) == "host")
    jobs = sum(task["dollars"] for task in cli("jobs", "--since", "7d", "--json").data["tasks"])
    digest = Digest(aws.as_a_person())
    digest.write()

    for sort in ("host", "endpoint", "training"):
        assert audited[sort] == approx(story.metered(sort), rel=WITHIN), sort
        assert shown[sort] == approx(story.metered(sort), rel=WITHIN), sort
        assert shown[sort] == approx(audited[sort], rel=WITHIN), sort
    assert jobs == approx(shown["training"], rel=WITHIN)
    assert jobs == approx(story.metered("training"), rel=WITHIN)
    assert digest.totals["spent_day"] == approx(story.metered(day=1), rel=WITHIN)
    assert idle == approx(story.idle_gpu_hours, rel=WITHIN)
    assert audit["idle_percent_of_measured"] == approx(showback["total"]["x_IdlePercentOfMeasured"], abs=0.1)
