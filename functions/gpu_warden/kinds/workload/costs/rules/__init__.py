"""The rules that share a node's price among its workloads."""
