from datetime import date

import pytest
from pytest import approx

from gpu_warden.core.facts.ec2 import Hardware
from gpu_warden.core.parsing import Unreadable, parse_month
from gpu_warden.operations.plan.model.amounts import parse_amount, parse_share
from gpu_warden.operations.plan.model.costs import Block, Quotes, block_hours, options_for
from gpu_warden.operations.plan.model.run import Method, Model, Setup, Work, setups_for
from tests.conftest import TUESDAY

ONE = Setup(type="p5.4xlarge", hardware=Hardware(gpus=1, vcpus=16, model="H100", gpu_memory_mb=81_920))
EIGHT = Setup(type="p5.48xlarge", hardware=Hardware(gpus=8, vcpus=192, model="H100", gpu_memory_mb=81_920))


def model(billions, method="full", precision="bf16"):
    return Model(parameters=billions * 1e9, method=Method(method), precision=precision)


def work(**changes):
    return Work(**{"gpu_hours": 320, "reference": "H100", "utilisation": 1, "scaling_efficiency": 1} | changes)


@pytest.mark.parametrize(
    ("billions", "method", "precision", "gigabytes"),
    [(1, "full", "fp32", 16), (7, "full", "bf16", 112), (7, "lora", "bf16", 15.12), (70, "inference", "int4", 35)],
)
def test_memory_before_activations(billions, method, precision, gigabytes):
    assert model(billions, method, precision).state_gb == approx(gigabytes)


def test_going_from_9_to_78_percent_divides_the_time_of_a_run():
    assert EIGHT.hours(work(utilisation=0.09)) / EIGHT.hours(work(utilisation=0.78)) == approx(8.67, abs=0.005)


@pytest.mark.parametrize("efficiency", [0.51, 0.94])
def test_scaling_efficiency_is_the_speed_up_divided_by_the_gpus(efficiency):
    scaled = work(scaling_efficiency=efficiency)
    assert (ONE.hours(scaled), ONE.hours(scaled) / EIGHT.hours(scaled) / 8) == approx((320, efficiency))


@pytest.mark.parametrize(
    ("billions", "deadline", "chosen"),
    [
        (1, None, [("p5.4xlarge", 1), ("p5.48xlarge", 1)]),
        (7, None, [("p5.48xlarge", 1)]),
        (1, 40, [("p5.48xlarge", 1)]),
        (1, 39, [("p5.48xlarge", 2)]),
        (70, None, [("p5.48xlarge", 3)]),
        (7000, None, []),
    ],
)
def test_one_host_is_filled_before_a_second(billions, deadline, chosen):
    setups = setups_for(model(billions), work(deadline_hours=deadline), [ONE, EIGHT])
    assert [(setup.type, setup.hosts) for setup in setups] == chosen


def test_a_capacity_block_costs_its_whole_length():
    four = Setup(type=EIGHT.type, hardware=EIGHT.hardware, hosts=4)
    block = Block(fee=4 * block_hours(47) * 31.464, hours=48, start=TUESDAY)
    _, option = options_for(four, 47, Quotes(on_demand=55.04, block=block))
    assert (option.dollars, option.break_even) == approx((6041.09, 31.464 / 55.04), abs=0.005)


def test_a_plan_breaks_even_at_its_share_of_the_price():
    _, option = options_for(EIGHT, 10, Quotes(on_demand=55.04, savings_plan=34.608))
    assert (option.dollars, option.break_even) == approx((346.08, 0.629), abs=0.0005)


@pytest.mark.parametrize(("hours", "sold"), [(0.1, 24), (24, 24), (336, 336), (337, 504), (4368, 4368), (4369, None)])
def test_blocks_are_sold_by_the_day_and_then_by_the_week(hours, sold):
    assert block_hours(hours) == sold


@pytest.mark.parametrize(
    "typed", ["7.5B", " 7.5 b ", "7,5B", "7.5 Billion", "7500M", "7,500M", "7.5e9", "7 500 000 000"]
)
def test_a_count_as_people_type_it(typed):
    assert parse_amount(typed, least=1, most=1e14) == 7.5e9


@pytest.mark.parametrize(
    ("typed", "share"), [("60", 0.6), ("60 %", 0.6), ("0.6", 0.6), ("0,6", 0.6), ("1", 1), ("1%", 0.01)]
)
def test_a_share_as_people_type_it(typed, share):
    assert parse_share(typed) == approx(share)


@pytest.mark.parametrize("typed", ["2027-01", "2027/1", " 01/2027 ", "jan 2027", "January, 2027", "202701", "Last"])
def test_a_month_as_people_type_it(typed):
    assert parse_month(typed, today=date(2027, 2, 28)) == date(2027, 1, 1)


@pytest.mark.parametrize("typed", ["", "2027", "2027-13", "01-02", "2027-01-15", "0001-01"])
def test_what_is_no_month_is_refused(typed):
    with pytest.raises(Unreadable):
        parse_month(typed, today=date(2027, 2, 28))
