"""Decisions about SageMaker endpoints."""
