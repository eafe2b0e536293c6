"""Kubernetes workloads: the top owners of pods that hold GPUs. They are only ever reported."""
