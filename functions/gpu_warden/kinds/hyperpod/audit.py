"""A week of HyperPod clusters, from their uptimes and whatever readings their nodes have."""

from collections.abc import Iterator
from dataclasses import replace

from gpu_warden.core.money.usage import WEEK, Usage
from gpu_warden.engine.capabilities.survey import MeteredAudit

from .meter import HyperPodMeter
from .readings import read_nodes
from .rules import mean_use


class HyperPodAudit(MeteredAudit):
    what = "HyperPod clusters"
    meter = HyperPodMeter

    def usage(self) -> Iterator[Usage]:
        survey = self.survey
        start = survey.end - WEEK
        clusters = list(super().usage())
        uptimes = [uptime for cluster in clusters for uptime in cluster.uptimes]
        nodes = dict(read_nodes(survey.account, uptimes, start, survey.end))
        readings = {key: node.idleness for key, node in nodes.items()}
        means = {key: node.mean for key, node in nodes.items()}
        survey.report_failed(readings)
        for cluster in clusters:
            is_planned = cluster.resource.id in survey.account.service(HyperPodMeter).with_training_plan
            yield replace(
                cluster,
                readings=readings,
                mean=mean_use(cluster.uptimes, means, start) if means else (),
                prepaid="a training plan" if is_planned else "",
            )


AUDITS = (HyperPodAudit,)
