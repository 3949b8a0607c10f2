import random
import shutil
import subprocess

import pytest

from blackbox import UsageError
from blackbox.source.patch import SourcePatch, Tree, hunks, undoing
from blackbox.trace.source import Snapshot

SAVED = {
    "plain": b"a = 1\nb = 2\nc = 3\n",
    "crlf": b"a = 1\r\nb = 2\r\nc = 3\r\n",
    "mixed": b"a = 1\r\nb = 2\r\nc = 3\n",
    "bom": b"\xef\xbb\xbfa = 1\nb = 2\nc = 3\n",
    "no last newline": b"a = 1\nb = 2",
    "latin-1": b"# coding: latin-1\na = '\xe9'\nb = 2\n",
    "form feed": b"a = 1\x0c\nb = 2\n",
}


@pytest.mark.parametrize("data", [*SAVED.values(), "a = 1\r\nb = 2\r\n".encode("utf-16")], ids=[*SAVED, "utf-16"])
@pytest.mark.parametrize("keeps_endings", [True, False])
def test_an_edit_leaves_the_rest_of_a_file_byte_for_byte(project, data, keeps_endings):
    (project / "a.py").write_bytes(data)
    text = Tree(project).text("a.py").replace("b = 2", "b = 7")
    patch = SourcePatch({"a.py": text if keeps_endings else text.replace("\r\n", "\n")})
    assert Tree(project, patch).data("a.py") == data.replace(b"2", b"7")


@pytest.mark.parametrize("program", [["git", "apply"], ["patch", "-p1", "--binary"]], ids=["git", "patch"])
def test_the_diff_is_taken_by_the_usual_programs(project, program):
    if not shutil.which(program[0]):
        pytest.skip(f"needs {program[0]}")
    files = {"sub/new.md": "Hello\n", "gone.txt": None}
    (project / "gone.txt").write_text("Bye\n")
    for name, data in SAVED.items():
        (project / f"{name}.py").write_bytes(data)
        files[f"{name}.py"] = Tree(project).text(f"{name}.py").replace("b = 2", "b = 7")
    diff = SourcePatch(files).diff(Tree(project))
    subprocess.run(program, input=diff.encode(errors="surrogateescape"), check=True, capture_output=True)
    for name, data in SAVED.items():
        assert (project / f"{name}.py").read_bytes() == data.replace(b"2", b"7")
    assert (project / "sub/new.md").read_text() == "Hello\n" and not (project / "gone.txt").exists()


@pytest.mark.parametrize("path", ["../a.py", "/etc/passwd", "a/../../b", ".git/config", "C:/a.py", ""])
def test_a_patch_stays_inside_the_project(path):
    with pytest.raises(UsageError, match="not a path inside the project"):
        SourcePatch({path: ""})


def test_each_hunk_can_be_undone_alone():
    before = Snapshot.of_texts({"a.py": "a = 1\nb = 2\nc = 3\nd = 4\ne = 5\n"})
    after = Snapshot.of_texts({"a.py": "a = 9\nb = 8\nc = 3\ne = 5\n", "new.py": "x = 1\n"})
    found = hunks(before, after)
    assert [(str(hunk.site), hunk.site.text, hunk.old) for hunk in found] == [
        ("a.py:1", "a = 9", ("a = 1\n",)),
        ("a.py:2", "b = 8", ("b = 2\n",)),
        ("a.py:4", "e = 5", ("d = 4\n",)),
        ("new.py:1", "x = 1", ()),
    ]
    assert undoing(found[1:3], after).files == {"a.py": "a = 9\nb = 2\nc = 3\nd = 4\ne = 5\n"}
    assert undoing(found[3:], after).files == {"new.py": None}


def test_undoing_every_hunk_gives_the_earlier_version():
    chance = random.Random(1)
    for _ in range(200):
        old, new = ("\n".join(chance.choices("abcd", k=chance.randrange(9))) for _ in range(2))
        after = Snapshot.of_texts({"f": new})
        assert undoing(hunks(Snapshot.of_texts({"f": old}), after), after).files.get("f", new) == old
