"""What a run rests on, against a generated project whose reached parts are known by construction."""

import random
import shutil
import sys
from pathlib import Path

import pytest

import blackbox
from blackbox.source.collector import GroundCollector

pytestmark = pytest.mark.slow
NAMES = [f"{module}{n}" for module in "abc" for n in range(6)]


class Generated:
    """Each part is a function that adds its own number, a constant's, and the results of some later parts."""

    def __init__(self, rng, folder):
        self.rng, self.folder = rng, folder
        self.shape = {name: rng.choice(["plain", "method", "nested", "decorated", "generator"]) for name in NAMES}
        self.calls = {name: [one for one in NAMES[at + 1 :] if rng.random() < 0.17] for at, name in enumerate(NAMES)}
        self.dead = {name: rng.choice(NAMES[at:]) for at, name in enumerate(NAMES)}
        self.constant = {name: rng.choice([one for one in NAMES if one[0] >= name[0]]) for name in NAMES}
        self.by_name = {name: rng.random() < 0.5 for name in NAMES}
        self.numbers = dict.fromkeys([*NAMES, *map(str.upper, NAMES)], 1)
        self.reached = ["a0", "b3"]
        for name in self.reached:
            self.reached += [one for one in self.calls[name] if one not in self.reached]
        self.reached += [self.constant[name].upper() for name in self.reached]

    def refer(self, user, name):
        local = user[0] == name[0].lower() or self.by_name[name.lower()]
        return name if local else f"mod_{name[0].lower()}.{name}"

    def part(self, name):
        terms = [str(self.numbers[name]), self.refer(name, self.constant[name].upper())]
        terms += [f"{self.refer(name, one)}()" for one in self.calls[name]]
        total = self.rng.choice([" + ".join(terms), "(\n" + " # sum\n+".join(terms) + ")"])
        said = self.rng.choice(["", '"""Why."""', "'Other words.'", "# a comment"])
        body = [said, f"if not {self.rng.choice(['1', '(1)'])}: {self.refer(name, self.dead[name])}()"]
        inner = lambda *lines: "".join(f"\n        {line}" for line in (*body, *lines))  # noqa: E731
        return {
            "plain": f"def {name}():{inner(f'return {total}')}",
            "decorated": f"@wrapped\ndef {name}( ):{inner(f'return {total}')}",
            "method": f"class K{name}:\n    def run(self):{inner(f'return {total}')}\n{name} = K{name}().run",
            "nested": f"def {name}():\n    def inner():{inner(f'return {total}')}\n    return inner()",
            "generator": f"def G{name}():{inner(f'yield {total}')}\ndef {name}(): return next(G{name}())",
        }[self.shape[name]]

    def write(self):
        """In a new style each time."""
        for module in "abc":
            later = [name for name in NAMES if name[0] > module and self.by_name[name]]
            lines = [f"import mod_{other}" for other in "abc" if other > module]
            lines += [f"from mod_{name[0]} import {name}, {name.upper()}" for name in later]
            lines += ["def wrapped(function): return lambda: function()"]
            own = [name for name in NAMES if name[0] == module]
            lines += [f"{name.upper()} = {self.numbers[name.upper()]}" for name in own] + list(map(self.part, own))
            (self.folder / f"mod_{module}.py").write_text(
                ("\n" * self.rng.randint(1, 3)).join(lines), newline=self.rng.choice(["\n", "\r\n"])
            )


@pytest.mark.parametrize("seed", range(8))
def test_exactly_the_edits_of_what_was_reached_make_a_claim_stale(shell, cli, project, seed):
    generated = Generated(rng := random.Random(seed), project)
    generated.write()
    shell.write(
        "main.py", "import mod_a\nfrom mod_b import b3\nopen('out.txt', 'w').write(f'total={mod_a.a0() + b3()}')"
    )
    assert shell.blackbox("record", "--", sys.executable, "main.py").code == 0
    assert cli("claim", "add", "It adds up.", "--run", "last", "--cite", "out.txt#total").code == 0
    seen = set()
    for _ in range(60):
        edited = rng.sample(list(generated.numbers), rng.randint(0, 2))
        generated.numbers = {name: 2 if name in edited else 1 for name in generated.numbers}
        generated.write()
        stale = bool({*edited} & {*generated.reached})
        assert cli("claim", "check").code == stale, (edited, cli("claim", "list").out)
        seen.add(stale)
    assert seen == {True, False}


@pytest.fixture
def claimed(shell, cli):
    def claimed(script, *flags, command=(sys.executable, "main.py"), **files):
        for name, text in (files | {"main.py": script}).items():
            shell.write(name.replace("_dot_", "."), text)
        ran = shell.blackbox("record", *flags, "--", *command)
        assert ran.code == 0, ran.err
        assert cli("claim", "add", "It holds.", "--run", "last", "--cite", "output").code == 0
        return lambda: [one["text"] for one in cli("claim", "list", "--json").json[-1]["changed"]]

    return claimed


def test_files_that_were_read_count_and_a_broken_source_never_crashes(claimed, project):
    changed = claimed(
        "import lib, pathlib\nprint(lib.f(), pathlib.Path('a.csv').read_text())",
        lib_dot_py="def f(): return 1",
        a_dot_csv="1",
        b_dot_csv="2",
    )
    (project / "b.csv").write_text("3")
    assert changed() == []
    (project / "a.csv").write_text("4")
    (project / "lib.py").write_bytes(b"def f(:\0")
    assert changed() == ["lib.py can no longer be parsed", "a.csv changed"]
    (project / "lib.py").unlink()
    assert changed()[0] == "lib.py is gone"


def test_work_in_other_processes_falls_back_to_whole_files(claimed, project):
    script = "import lib, multiprocessing, subprocess, sys\nsubprocess.run([sys.executable, 'side.py'])\n"
    changed = claimed(
        script + "with multiprocessing.get_context('fork').Pool(1) as pool: print(pool.map(lib.f, [1]))",
        lib_dot_py="def f(x): return 1",
        side_dot_py="print(1)",
    )
    assert "other processes" in blackbox.load("last").ground["whole"]
    (project / "side.py").write_text("print( 1 )  # the same")
    assert changed() == []
    for name in ("lib.py", "side.py"):
        (project / name).write_text((project / name).read_text().replace("1", "2"))
    assert changed() == ["lib.py: its code changed", "side.py: its code changed"]


def test_a_package_of_another_version_counts(claimed, project, shell):
    site = project / "env" / "site-packages"
    shell.write("env/site-packages/tiny.py", "VALUE = 1")
    shell.write("env/site-packages/Tiny_Lib-1.0.dist-info/RECORD", "tiny.py,,")
    changed = claimed(f"import sys\nsys.path.append({str(site)!r})\nimport tiny\nprint(tiny.VALUE)")
    (site / "Tiny_Lib-1.0.dist-info").rename(site / "Tiny_Lib-2.0.dist-info")
    assert changed() == ["the package tiny_lib went from 1.0 to 2.0"]


def test_another_language_declares_its_files(claimed, cli, project):
    flags = ("--depends", "data/*.txt", "--output", "sum.txt", "--output", "old.txt")
    files = {"sum.sh": "echo lines: $(cat data/* | wc -l) > sum.txt", "data/a.txt": "1\n", "old.txt": "lines: 9"}
    changed = claimed("", *flags, command=("sh", "sum.sh"), **files)
    cli("claim", "add", "Nine.", "--run", "last", "--cite", "old.txt#lines").refused("did not write")
    assert cli("claim", "add", "One.", "--run", "last", "--cite", "sum.txt#lines", "--json").json["value"] == 1
    (project / "data" / "b.txt").touch()
    (project / "sum.sh").write_text("")
    assert changed() == ["sum.sh changed", "data/b.txt is new, and matches data/*.txt"]
    cli("record", "--depends", "none/*", "--", "true").refused("matches no file")


@pytest.mark.parametrize("inside", [True, False])
def test_moving_the_repository_changes_nothing(claimed, cli, project, monkeypatch, tmp_path_factory, inside):
    monkeypatch.delenv("BLACKBOX_DIR") if inside else monkeypatch.setenv(
        "BLACKBOX_DIR", str(tmp_path_factory.mktemp("store"))
    )
    changed = claimed("import lib\nprint(lib.f())", lib_dot_py="def f(): return 1")
    monkeypatch.chdir(shutil.copytree(project, tmp_path_factory.mktemp("moved") / "a b"))
    (project / "lib.py").unlink()
    assert changed() == [] and cli("edits", "--json").json == []
    with open("lib.py", "a") as file:
        file.write(" + 1")
    assert changed() == ["lib.py: f() changed"]


def test_a_proof_is_a_claim_that_rests_on_what_its_trials_reached(shell, cli, project):
    source = "import blackbox\n@blackbox.tool\ndef get(): return 0\ndef cheer(): return 'yes'\ndef idle(): return 1\n"
    shell.write("bot.py", source + "def agent(): return cheer() if get() else 'no'\n")
    shell.record("-c", "import bot, blackbox; blackbox.run(bot.agent, expected='yes')")
    assert shell.blackbox("prove", "last", 1, "--result", 1).code == 0
    for old, new, stale in [("return 1", "return 2", False), ("'yes'", "'y' + 'es'", True)]:
        (project / "bot.py").write_text((project / "bot.py").read_text().replace(old, new))
        assert (cli("claim", "check").code, cli("show", "last", "--json").json["proofs"][0]["stale"]) == (stale, stale)
    assert "Stale: since this proof, bot.py: cheer() changed" in cli("show", "last").out
    assert shell.blackbox("claim", "recheck").code == 0
    assert [(one["kind"], one["status"]) for one in cli("claim", "list", "--json").json] == [("proof", "valid")]


GRADER = "class Base:\n    def ok(self): return 0\nclass G(Base):\n    limit = 1\n"
# The script, another file and its text, and then that file after an edit.
EDITS = {
    "an override": ("import g\nprint(g.G().ok())", "g.py", GRADER, GRADER + "    def ok(self): return 1"),
    "a special method": ("import g\nprint(bool(g.G()))", "g.py", GRADER, GRADER + "    def __len__(self): return 0"),
    "an import that acts": ("import g\nprint(g.A)", "g.py", "A = 1", "A = 1\nimport side"),
    "a registered function": (
        "import g\nprint(len(g.ALL))",
        "g.py",
        "ALL = []\ncheck = ALL.append\n",
        "ALL = []\ncheck = ALL.append\n@check\ndef more(): ...",
    ),
    "a hidden builtin": ("import g\nprint(g.f())", "g.py", "def f(): abs(1)", "def f(): abs(1)\ndef abs(x): ..."),
    "a module by name": ("import importlib\nc = importlib.import_module('g')\nprint(c.A)", "g.py", "A = 1", "A = 2"),
    "a call that sets up": (
        "import g\nprint(g.D)",
        "g.py",
        "D = {}\ndef up(x): D[1] = x\nREADY = up(1)",
        "D = {}\ndef up(x): D[1] = x\nREADY = up(2)",
    ),
    "another order": ("from g import B\nprint(B)", "g.py", "A = 1\nB = A\nA = 5", "A = 1\nA = 5\nB = A"),
    "a docstring that is read": ("from g import f\nprint(f.__doc__)", "g.py", "def f(): 'a'", "def f(): 'b'"),
    "a file open both ways": ("print(open('d.txt', 'r+').read())", "d.txt", "1", "2"),
    "a package's data": ("import pkgutil\nprint(pkgutil.get_data('side', 'd.txt'))", "d.txt", "1", "2"),
    "a database by URI": ("import sqlite3\nsqlite3.connect('file:d.db?mode=ro', uri=True)", "d.db", "", "x"),
    "a namesake of a setting": ("print(open('own/models.yaml').read())", "own/models.yaml", "1", "2"),
    "a child's import": ("import os, sys\nos.system(f'{sys.executable} child.py')", "g.py", "A = 1", "A = 2"),
    "a shell script's script": ("import os\nos.system('sh run.sh')", "g.py", "A = 1", "A = 2"),
    "a new file": ("import glob\nprint([open(f).read() for f in glob.glob('data/*')])", "data/b", None, "2"),
}
HARMLESS = {
    "a new method": ("import g\nprint(g.G().ok())", "g.py", GRADER, GRADER + "    def other(self): return 1"),
    "a quiet import": ("import g\nprint(g.A)", "g.py", "A = 1", "import json, child\nA = 1"),
    "a rename": ("import g\nprint(getattr(g, 'A'))", "g.py", "A = 1\ndef u(): ...", "A = 1\ndef w(): ..."),
    "a new file among unread ones": ("import os\nprint(os.listdir('data'))", "data/b", None, "2"),
}


@pytest.mark.parametrize("case", EDITS | HARMLESS)
def test_edits_beyond_a_functions_body(claimed, project, case):
    script, name, before, after = (EDITS | HARMLESS)[case]
    files = {"side.py": "print(1)", "child.py": "import g", "run.sh": "python child.py", "data/a": "1"}
    changed = claimed(script, **files | ({} if before is None else {name: before}))
    assert changed() == []
    (project / name).write_text(after)
    assert bool(changed()) == (case in EDITS)


def test_the_gate_checks_bounds_renames_and_amendments(claimed, cli):
    script = "import os\nos.rename('made.json', 'mine.json')\nopen('r.txt', 'w').write('acc=0.91')\nprint('hi')"
    claimed(script, made_dot_json="1")
    add = ("claim", "add", "--run", "last", "--cite")
    cli(*add, "mine.json", "It holds.").refused("did not write")
    for text in ("It is above 0.99", "On data from March it is 0.99", "Under 80%"):
        cli(*add, "r.txt#acc", text).refused("0.91", "--value")
    for text in ("At least 90%", "Up by 0.04", "Never above 0.95", "It is < 0.95"):
        claim = cli(*add, "r.txt#acc", text, "--json").json["id"]
    cli("claim", "amend", claim, "--run", "last", "--cite", "output").refused("new claim")


def test_a_table_as_a_spreadsheet_saves_it_can_be_cited(claimed, cli):
    claimed(r"open('r.csv', 'w').write('sep=;\nEpoch;Accuracy\n1;0,5\n2;0,91\n;\n')")
    assert (
        cli("claim", "add", "It is 0.91", "--run", "last", "--cite", "r.csv#accuracy", "--json").json["value"] == 0.91
    )


def test_blackbox_is_no_part_of_a_project_that_holds_it(monkeypatch):
    package = Path(blackbox.__file__).parent
    monkeypatch.chdir(package.parent)
    collector = GroundCollector(package.parent / ".blackbox")
    assert collector.name_of(str(package.parent / "README.md")) == "README.md"
    assert collector.name_of(str(package / "causes" / "scoring" / "weights.json")) is None
