"""The readings of pods, from Prometheus or Container Insights."""
