"""Simulated hosts, and the services that stop them, ask them and keep their copies."""
