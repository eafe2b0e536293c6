"""A host that we stopped in the evening, and whose type is sold out in the morning."""

from gpu_warden.core.tags import FALLBACK_TYPES
from tests.stories import HOURS

OFFICE = {HOURS: "daily 08:00-11:00 UTC"}
OPENING = 1320


def before_a_shortage(aws, fallbacks="g5.2xlarge, g6e.xlarge", short_of=("g5.xlarge",), **traits):
    host = aws.host(tags=OFFICE | ({FALLBACK_TYPES: fallbacks} if fallbacks else {}), **traits)
    aws.run(70)
    aws.wait(OPENING - 5)
    aws.ec2.short_of = set(short_of)
    return host


def types_set(aws):
    changes = (call.request for call in aws.calls.writes if call.operation == "ModifyInstanceAttribute")
    return [change["InstanceType"]["Value"] for change in changes]
