import codecs
import os
import random

import pytest

from blackbox.fixing.applying import NotApplied, apply_patch
from blackbox.source.merging import carried_over, read_diff
from blackbox.source.patch import SourcePatch, Tree
from blackbox.trace.source import Snapshot


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    for name in ("a.txt", "b.txt"):
        (tmp_path / "root" / name).write_text("one\ntwo\n")
    return tmp_path / "root"


def apply(root, files):
    apply_patch(root, SourcePatch(files), {path: Tree(root).data(path) for path in files})


def contents(root):
    return {path.name: path.read_bytes() for path in root.iterdir()}


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (b"", "latin-1")],
)
def test_a_file_keeps_its_mode_encoding_and_line_endings(root, mark, encoding):
    (root / "a.txt").write_bytes(mark + "café\r\ntwo\r\n".encode(encoding))
    (root / "a.txt").chmod(0o750)
    apply(root, {"a.txt": "café\nthree\n"})
    assert contents(root) == {"a.txt": mark + "café\r\nthree\r\n".encode(encoding), "b.txt": b"one\ntwo\n"}
    assert (root / "a.txt").stat().st_mode & 0o777 == 0o750


def test_nothing_is_written_if_one_file_has_changed(root):
    with pytest.raises(NotApplied, match=r"b\.txt has changed"):
        apply_patch(root, SourcePatch({"a.txt": "x\n", "b.txt": "x\n"}), {"a.txt": b"one\ntwo\n", "b.txt": b"one\n"})
    assert set(contents(root).values()) == {b"one\ntwo\n"}


def test_a_failure_midway_takes_the_first_file_back(root, monkeypatch):
    replace = os.replace

    def fail_on_second(source, target):
        if target.name == "b.txt":
            raise OSError(5, "Input/output error")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_on_second)
    with pytest.raises(NotApplied, match="Input/output"):
        apply(root, {"a.txt": "x\n", "b.txt": "x\n"})
    assert contents(root) == {"a.txt": b"one\ntwo\n", "b.txt": b"one\ntwo\n"}


def test_a_link_is_followed_only_inside_the_project(root):
    (root.parent / "outside.txt").write_text("one\n")
    (root / "out.txt").symlink_to(root.parent / "outside.txt")
    (root / "in.txt").symlink_to("a.txt")
    with pytest.raises(NotApplied, match="outside the project"):
        apply(root, {"out.txt": "x\n"})
    apply(root, {"in.txt": "x\n"})
    assert (root / "in.txt").is_symlink() and (root / "a.txt").read_text() == "x\n"
    assert (root.parent / "outside.txt").read_text() == "one\n"


def test_a_placeholder_is_never_written(root):
    with pytest.raises(NotApplied, match="placeholder"):
        apply(root, {"a.txt": "<secret:KEY:0123abcd>\ntwo\n"})


def test_an_edit_is_carried_over_unless_its_lines_have_changed():
    base, patch = Snapshot.of_texts({"a": "1\n2\n3\n"}), SourcePatch({"a": "1\nB\n3\n"})
    assert carried_over(patch, base, Snapshot.of_texts({"a": "0\n1\n2\nC\n"})).files == {"a": "0\n1\nB\nC\n"}
    assert carried_over(patch, base, Snapshot.of_texts({"a": "1\ntwo\n3\n"})) is None
    assert carried_over(patch, base, Snapshot.of_texts({})) is None


def test_a_diff_is_read_back_as_the_patch_that_it_came_from(root):
    generator = random.Random(1)
    for _ in range(200):
        old = [generator.choice(["a", "b", "", "-- c", "++ b/d", "@@ -1 +1 @@"]) for _ in range(20)]
        new = [generator.choice([line] * 9 + ["x", f"{line}\ny"]) for line in old if generator.random() > 0.05]
        ending = generator.choice(["\n", "\r\n"])
        (root / "a b.txt").write_bytes(ending.join(["start", *old]).encode())
        patch = SourcePatch({"a b.txt": "\n".join(["start", *new, "end"]) + generator.choice(["", "\n"])})
        assert read_diff(patch.diff(Tree(root)), Tree(root)) == patch


def test_a_redacted_diff_keeps_the_secret_of_its_line():
    diff = "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-ask('<secret:0123abcd>', 1)\n+ask('<secret:0123abcd>', 2)\n"
    source = Snapshot.of_texts({"a": "ask('hunter2', 1)\n"})
    assert read_diff(diff, source).files == {"a": "ask('hunter2', 2)\n"}
    assert read_diff(diff.replace("+ask('<secret:0123", "+ask('<secret:4567"), source) is None
