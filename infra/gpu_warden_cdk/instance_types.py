"""A check that only synth makes, since it loads EC2's whole model: do the policies name types that exist?"""

from typing import Any

import botocore.session

from gpu_warden.core.parsing import Unreadable, suggest
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.policies import fits


def check_instance_types(settings: Settings) -> None:
    patterns = [(policy.name, pattern) for policy in settings.policy for pattern in policy.instance_types]
    known = _known_types() if patterns else []
    families = {f"{name.rpartition('.')[0]}.*" for name in known}
    problems = [
        f'policy "{name}": instance_types: "{pattern}" can never match, because AWS has no such type'
        f"{suggest(pattern, families if '*' in pattern else known)}. If the type is new, upgrade boto3."
        for name, pattern in patterns
        if not any(fits(pattern, known_type) for known_type in known)
    ]
    if problems:
        raise Unreadable("\n".join(problems))


def _known_types() -> list[str]:
    shape: Any = botocore.session.get_session().get_service_model("ec2").shape_for("InstanceType")
    return [*shape.enum, *(f"ml.{name}" for name in shape.enum)]
