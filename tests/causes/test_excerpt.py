"""What a model is shown of the source when it is asked for a patch."""

import json

import pytest

from blackbox.api.options import prepare_rerun
from blackbox.causes.lines.excerpt import Excerpt
from blackbox.causes.lines.judging import Judging

pytestmark = pytest.mark.slow

SCRIPT = '''\
import sys

import blackbox

RATE = 1.02
TOKEN = "sk-proj-a1B2c3D4e5a1B2c3D4e5a1B2c3D4e5a1B2c3D4e5"
GOLD = {"a": "hidden gold"}
UNUSED = "hidden unused"


class Ledger:
    def net(self):
        return 140.5

    def audit(self):
        return "hidden method"


def gross(net):
    """
    >>> gross(1)  # hidden doctest
    """
    assert net, "hidden assert"
    return net * RATE  # it should come to 168.6


@blackbox.tool(effect="read")
def total():
    return round(gross(Ledger().net() if TOKEN else 0), 2)


def is_right(trace):
    return trace.output == GOLD["a"] + "hidden check"


def test_total():
    total("hidden test")


def agent(question):
    amount = total()
    return amount.missing if question == "crash" else amount


def main():
    case = {"answer": "hidden local"}
    RUN


trace = main()
'''


@pytest.mark.parametrize(
    "run",
    [
        "blackbox.run(agent, 'q', check=is_right)",
        "blackbox.run(agent, 'crash', check=lambda trace: trace.output == GOLD['a'], expected=case['answer'])",
        "blackbox.run(lambda: total(), expected=case['answer'], check=is_right)",
    ],
)
def test_it_has_the_code_that_ran_and_nothing_that_judges_it(shell, run):
    shell.write("app.py", SCRIPT.replace("RUN", run))
    shell.python("app.py")
    prepared = prepare_rerun("last", contains="168.6 EUR")
    shown = json.dumps(Excerpt(prepared.recording, Judging.of(prepared)).to_json())
    for text in ("def total", "return net * RATE", "RATE = 1.02", "return 140.5", "TOKEN ="):
        assert text in shown
    assert "hidden" not in shown and "168.6" not in shown and "a1B2" not in shown
