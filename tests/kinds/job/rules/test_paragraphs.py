from gpu_warden.kinds.job.rules.facts import TaskFinding
from gpu_warden.kinds.job.rules.summary import paragraphs


def finding(cost, code="failing", headline="keeps failing", advice="Read the logs."):
    return TaskFinding(code=code, headline=headline, reason=f"It lost ${cost}.", advice=advice, dollars=cost)


def test_tasks_with_the_same_finding_share_a_paragraph_and_its_advice():
    found = [(f"fit-{cost}", finding(cost)) for cost in range(1, 9)]
    shared, alone = paragraphs([("slow", finding(20, "slow", "is slow")), *found])
    assert (alone.title, alone.lines) == ("slow is slow.", ["It lost $20.", "Read the logs."])
    assert (shared.title, shared.lines[0]) == (
        "8 tasks have the same problem: each keeps failing.",
        "fit-8: It lost $8.",
    )
    assert shared.lines[6:] == ["Also fit-2, fit-1, which lost $3.00.", "Read the logs."]


def test_advice_that_differs_stays_with_its_task():
    [paragraph] = paragraphs([("a", finding(2, advice="Set 900.")), ("b", finding(1, advice="Set 1800."))])
    assert paragraph.lines == ["a: It lost $2. Set 900.", "b: It lost $1. Set 1800."]
