"""Parking, evicting and waking workloads."""
