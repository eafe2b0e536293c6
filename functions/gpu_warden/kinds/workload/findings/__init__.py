"""The rules for what is reported about a cluster and its workloads."""
