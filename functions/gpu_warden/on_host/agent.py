"""Should the rollout change this host's CloudWatch agent? Its exit status is the answer to the question asked."""

from __future__ import annotations

import argparse
import json
import re
import sys
from typing import Any

from .names import OLDEST_AGENT
from .system import ROOT, all_processes, text_of

AGENT_HOME = ROOT / "opt/aws/amazon-cloudwatch-agent"
LEFT_ALONE = "gpu-warden leaves this host's CloudWatch agent alone"
_NOT_JSON = (".tmp", ".yaml", ".yml")
_UTILIZATION = ("utilization_gpu", "nvidia_smi_utilization_gpu")


class Agent:
    def __init__(self, ours: dict[str, Any], our_name: str) -> None:
        self._ours = ours
        files = [AGENT_HOME / "etc/amazon-cloudwatch-agent.json", *AGENT_HOME.glob("etc/amazon-cloudwatch-agent.d/*")]
        contents = {file.name: json.loads(text_of(file) or "{}") for file in files if not file.name.endswith(_NOT_JSON)}
        self._installed = contents.pop(f"ssm_{our_name}", None)
        self._files = {name: content for name, content in contents.items() if content}
        programs = (process.arguments[0] for process in all_processes())
        self._is_running = any(program.endswith("/amazon-cloudwatch-agent") for program in programs)

    def publishes_what_we_need(self) -> bool:
        version = text_of(AGENT_HOME / "bin/CWAGENT_VERSION")
        has_ours = self._installed == self._ours and _numbers(version) >= _numbers(OLDEST_AGENT)
        return self._is_running and (has_ours or any(map(self._has_gpu_use, self._files.values())))

    def conflict(self) -> str:
        """Says what our file would change for the agent's other metrics. The agent merges all its files into one."""
        if self.publishes_what_we_need():
            return ""
        ours = self._ours["metrics"]
        for name, content in sorted(self._files.items()):
            theirs = content.get("metrics")
            if not (self._is_running or self._installed):
                return f"it has a configuration of its own ({name}) and is not running, and we would start that"
            if theirs is None or content == self._ours:
                continue
            namespace = theirs.get("namespace", "CWAgent")
            if namespace != ours["namespace"]:
                return f"{name} publishes to the namespace {namespace}, which ours would change"
            if "nvidia_gpu" in theirs.get("metrics_collected", {}):
                return f"{name} has an nvidia_gpu section of its own, without utilization_gpu by InstanceId"
            rollups = theirs.get("aggregation_dimensions")
            if rollups != ours["aggregation_dimensions"] and (rollups is not None or "InstanceId" in str(theirs)):
                return f"our aggregation_dimensions would change the metrics of {name}"
        return ""

    def _has_gpu_use(self, content: dict[str, Any]) -> bool:
        metrics = content.get("metrics", {})
        gpu = metrics.get("metrics_collected", {}).get("nvidia_gpu", {})
        measured = [entry if isinstance(entry, dict) else {"name": entry} for entry in gpu.get("measurement", [])]
        names = [entry.get("rename") or entry.get("name") for entry in measured]
        dimensions = {**metrics.get("append_dimensions", {}), **gpu.get("append_dimensions", {})}
        is_in_our_namespace = metrics.get("namespace", "CWAgent") == self._ours["metrics"]["namespace"]
        return is_in_our_namespace and "InstanceId" in dimensions and any(name in _UTILIZATION for name in names)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("question", choices=["is-harmless", "is-needed"])
    parser.add_argument("--ours", type=json.loads, required=True)
    parser.add_argument("--name", required=True)
    options = parser.parse_args()
    try:
        agent = Agent(options.ours, options.name)
        conflict = agent.conflict()
    except (ValueError, AttributeError, TypeError):
        sys.exit(f"{LEFT_ALONE}, because one of its configuration files could not be read.")
    if conflict:
        sys.exit(f"{LEFT_ALONE}, because {conflict}.")
    if options.question == "is-needed" and agent.publishes_what_we_need():
        sys.exit("It already publishes what gpu-warden needs.")
