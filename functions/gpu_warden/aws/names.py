"""The names that the stack, its functions and the command line agree on."""

PARAMETER, SECRET = "/gpu-warden/deployment", "gpu-warden/slack"
SERVICE, NAMESPACE = "gpu-warden", "GpuWarden"
AGENT_CONFIG = "AmazonCloudWatch-gpu-warden"  # the agent's own policy reads only parameters that begin so
