"""The names that the stack, its functions and the command line agree on."""

PARAMETER = "/gpu-warden/deployment"
SECRET = "gpu-warden/slack"
SERVICE = "gpu-warden"
NAMESPACE = "GpuWarden"
ROLLOUT = "gpu-warden-agent"  # the State Manager association
AGENT_CONFIG = "AmazonCloudWatch-gpu-warden"  # the agent's own policy reads only parameters that begin so
