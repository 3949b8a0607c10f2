import subprocess

import pytest

import blackbox
from blackbox.source.recovery import recover
from blackbox.store.redaction import Redactor

USED = "Returns are taken for ninety days."
DOCUMENT = f"Our shop opened long ago. {USED} Shipping is free over fifty.\nNobody reads this line of text.\n"


@blackbox.tool(effect="read")
def look_up(name):
    with open(name) as file:
        return next(sentence for sentence in file.read().split(". ") if "Returns" in sentence)


@pytest.mark.parametrize("edited", ["Returns are taken for thirty long days.", "No returns."])
def test_a_document_that_was_kept_in_part_is_completed_from_todays(project, edited):
    (project / "policy.txt").write_text(DOCUMENT)
    trace = blackbox.run(lambda: look_up("policy.txt"))
    assert "Shipping" not in trace.source.text("policy.txt")
    (project / "policy.txt").write_text(DOCUMENT.replace(USED, edited))
    assert recover(trace, project, Redactor()).patch.files == {"policy.txt": DOCUMENT}


def test_a_file_that_was_not_kept_comes_from_git_or_is_lost(project):
    (project / "policy.csv").write_text(DOCUMENT)
    trace = blackbox.run(lambda: look_up("policy.csv"))
    (project / "policy.csv").write_text("Returns. ")
    assert list(recover(trace, project, Redactor()).lost) == ["policy.csv"]
    (project / "policy.csv").write_text(DOCUMENT)
    git = "git init -q && git add policy.csv && git -c user.name=a -c user.email=a@b.test commit -qm a"
    subprocess.run(git, shell=True, check=True)
    (project / "policy.csv").write_text("Returns. ")
    assert recover(trace, project, Redactor()).patch.files == {"policy.csv": DOCUMENT}
