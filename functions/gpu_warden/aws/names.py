"""The names that the stack, its functions and the command line agree on."""

import re

PARAMETER = "/gpu-warden/deployment"
SECRET = "gpu-warden/slack"
SERVICE = "gpu-warden"
NAMESPACE = "GpuWarden"
ROLLOUT = "gpu-warden-agent"  # the State Manager association
AGENT_CONFIG = "AmazonCloudWatch-gpu-warden"  # the agent's own policy reads only parameters that begin so
SPOT_INTERRUPTION = "EC2 Spot Instance Interruption Warning"  # the detail type of its event
FOR_USAGE = "gpu-warden.usage"  # the source of the event that asks only for the usage record
FOLLOW_UPS = "gpu-warden"  # the group of their schedules
IDLE_ALARM = "gpu-warden-idle-"  # and its host's id
CHECK_DOCUMENT = "gpu-warden-check"
SAVE_DOCUMENT = "gpu-warden-save"
RESTORE_DOCUMENT = "gpu-warden-restore"
HOST_DOCUMENTS = (CHECK_DOCUMENT, SAVE_DOCUMENT, RESTORE_DOCUMENT)
RESTORED_AS = "gpu-warden:restored-as"  # on a terminated host's copy: the ARN of the host that may read it now
ROLLOUT_GUARD = "onlyIfHarmless"  # the rollout's step that fails where ours would change a configuration

# With a hub. Roles are global, so their names end in their stack's region.
HUB_ROLE = "gpu-warden-hub-{region}"  # of the hub's function
SPOKE_ROLE = "gpu-warden-spoke-{region}"  # which that function assumes, to ask a stack
ASKED_FUNCTION = "gpu-warden-{handler}"
FROM_HUB = "gpu-warden.hub"  # the source of its events


def host_of_alarm(alarm_name: str) -> str | None:
    match = re.fullmatch(rf"{IDLE_ALARM}(i-[0-9a-f]+)", alarm_name)
    return match[1] if match else None
