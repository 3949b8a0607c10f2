"""Runs every kind of re-run on the runs of `menu.py` in this folder, and prints how each went."""

import json
import sys

from click.testing import CliRunner

import blackbox
from blackbox_cli.main import cli

passing, failing, command = sys.argv[1:]
few = ["--max-calls", "4"]
for words in (
    ["replay", passing],
    ["replay", command],
    ["fork", failing, "1", "--result", "20"],
    ["fork", command, "1", "--result", "20"],
    ["prove", failing, "1", "--result", "20", *few],
    ["diagnose", failing, *few],
    ["crash-test", passing, "--step", "1", "--fault", "empty", *few],
    ["fleet", failing, "--rule", "Say 20.", *few],
    ["ci", "run"],
):
    result = CliRunner().invoke(cli, words, catch_exceptions=False)
    print(json.dumps([words[0], result.exit_code, result.output]))
print(json.dumps(blackbox.load("last").confinement))
