"""What the tests of a copied host do and look at."""

from gpu_warden.aws.names import RESTORE_DOCUMENT
from gpu_warden.clock import now
from gpu_warden.simulator.services.hosts.machine import TRAINING
from tests.stories import minutes

DATA = 40 * 10**9
DAY = 1440


def start(host, load=TRAINING):
    host.become("running", now())
    host.work(load, now())


def tries(aws, host):
    return minutes(aws, [command.sent for command in aws.run_command.on(host, RESTORE_DOCUMENT)])


def stored(aws):
    return [address for address in aws.s3.objects if not address.endswith(".key")]


def sweep_on(aws, day):
    aws.wait(day * DAY)
    aws.run(day * DAY + 6)
