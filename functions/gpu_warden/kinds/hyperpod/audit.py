"""A week of HyperPod clusters, from their uptimes."""

from gpu_warden.engine.capabilities.survey import MeteredAudit

from .meter import HyperPodMeter


class HyperPodAudit(MeteredAudit):
    what = "HyperPod clusters"
    meter = HyperPodMeter


AUDITS = (HyperPodAudit,)
