from dataclasses import replace

import pytest

from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.tags import MOST_FALLBACKS, NEXT_TYPE
from gpu_warden.kinds.host.model.next_type import NextType, next_type
from gpu_warden.kinds.host.resize.rules.fit import Limits, Needs, why_unfit
from tests.core.builders import at

PLAIN = Limits(architectures=["x86_64"], boot_modes=["legacy-bios"], needs_ena=True, volumes=22, interfaces=4)


@pytest.mark.parametrize(
    ("need", "limit"),
    [
        ({"architecture": "arm64"}, {"architectures": ["arm64"]}),
        ({"boot_mode": "uefi"}, {"boot_modes": ["uefi"]}),
        ({"has_tpm": True}, {"has_tpm": True}),
        ({"has_enclave": True}, {"has_enclaves": True}),
        ({"lacks_ena": True}, {"needs_ena": False}),
        ({"volumes": 23}, {"volumes": 23}),
        ({"interfaces": 5}, {"interfaces": 5}),
        ({"network_cards": 2}, {"network_cards": 2}),
        ({"has_efa": True}, {"has_efa": True}),
        ({"has_ena_express": True}, {"has_ena_express": True}),
        ({"bandwidth_weighting": "ebs-1"}, {"bandwidth_weightings": ["ebs-1"]}),
    ],
    ids=lambda values: next(iter(values)),
)
def test_each_need_rules_out_just_the_types_that_lack_it(need, limit):
    needs = Needs(**{"architecture": "x86_64"} | need)
    assert why_unfit(needs, PLAIN, PLAIN)
    assert not why_unfit(needs, PLAIN, replace(PLAIN, **limit))


def test_a_host_does_not_leave_xen():
    needs, xen = Needs(architecture="x86_64"), replace(PLAIN, is_xen=True)
    assert (bool(why_unfit(needs, xen, PLAIN)), why_unfit(needs, xen, xen)) == (True, "")


def tagged(text):
    return Host(id="i-0a", type="g6.xlarge", power=Power.STOPPED, booted=at("09:00"), tags={NEXT_TYPE: text})


def test_the_tag_reads_as_it_was_first_written():
    written = "g5.xlarge after g5.2xlarge/g6.xlarge on i-0a borrowed 2027-01-12T09:00:00Z"
    coming = NextType("g5.xlarge", ["g5.2xlarge", "g6.xlarge"], "i-0a", is_return=True, at=at("09:00"))
    assert (next_type(tagged(written)), str(coming)) == (coming, written)


@pytest.mark.parametrize("text", ["", "g5.xlarge", "g5.xlarge after g6.xlarge on i-0a asked 2027-13-12T09:00:00Z"])
def test_a_tag_that_we_did_not_write_asks_for_nothing(text):
    assert next_type(tagged(text)) is None


def test_the_longest_tag_fits_in_ec2s_limit():
    longest = "p6-b300.48xlarge"
    assert len(str(NextType(longest, [longest] * (MOST_FALLBACKS + 1), f"i-{'0' * 17}", True, at("09:00")))) <= 256
