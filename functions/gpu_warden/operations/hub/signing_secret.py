"""Keeping Slack's signing secret out of spokes, where whoever read it could pose as anyone in every account."""

from uuid import NAMESPACE_OID, uuid5

from gpu_warden.engine.deployment import Deployment
from gpu_warden.log import log

STAGED = "gpu-warden-staged"  # the label of a version that is not current yet


def remove_signing_secret(deployment: Deployment) -> None:
    """An upgrade, a move of the hub or an older `connect-slack` can leave one behind."""
    if not deployment.is_spoke:
        return
    # Each write makes the current version the previous one, so clearing both can take two.
    for stage in ("AWSCURRENT", "AWSPREVIOUS"):
        stored = _read(deployment, stage)
        if deployment.part_to_keep(stored) != stored:
            _replace_current(deployment)
            log.info("Removed Slack's signing secret from %s. Only the hub keeps it.", stage)


def _replace_current(deployment: Deployment) -> None:
    """Secrets Manager refuses the last step if someone has stored other credentials since the first."""
    secrets = deployment.clients.secrets
    current = secrets.get_secret_value(SecretId=deployment.secret, VersionStage="AWSCURRENT")
    version = str(uuid5(NAMESPACE_OID, current["VersionId"]))  # so that retries do not use up the quota of versions
    secrets.put_secret_value(
        SecretId=deployment.secret,
        SecretString=deployment.part_to_keep(current["SecretString"]),
        ClientRequestToken=version,
        VersionStages=[STAGED],
    )
    secrets.update_secret_version_stage(
        SecretId=deployment.secret,
        VersionStage="AWSCURRENT",
        RemoveFromVersionId=current["VersionId"],
        MoveToVersionId=version,
    )


def _read(deployment: Deployment, stage: str) -> str:
    secrets = deployment.clients.secrets
    try:
        return secrets.get_secret_value(SecretId=deployment.secret, VersionStage=stage)["SecretString"]
    except secrets.exceptions.ResourceNotFoundException:  # a new stack has no previous version
        return ""
