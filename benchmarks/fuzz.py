"""Fuzz one of the parsers with atheris. It goes on after a finding, and keeps the first input of each kind.

Usage: python benchmarks/fuzz.py streams|values|importers|readers|bundles [SECONDS]
"""

from __future__ import annotations

import contextlib
import gzip
import io
import json
import os
import random
import re
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

import atheris
import yaml

TESTS = Path(__file__).absolute().parents[1] / "tests"
FINDINGS = Path("build/fuzz").absolute()
sys.path.append(str(TESTS))
with atheris.instrument_imports(include=["blackbox_importers", "blackbox.trace"]):
    import blackbox_importers
    from blackbox.trace import providers, values
    from blackbox.trace.content import digest, dumps, loads
    from blackbox.trace.providers import sse

from blackbox import BlackboxError  # noqa: E402
from blackbox_cli.main import cli  # noqa: E402
from support import logs, provider  # noqa: E402

ODD = [None, True, 0, -1, 1.5, 2**64, 10**400, 1e308, "", "x", "{", "\ud800", "$", [], {}, [[]], [None], {"$": "dict"}]


def mutated(value: object, rng: random.Random) -> object:
    """One part of a JSON value changed, also inside text that holds JSON."""
    if isinstance(value, dict | list) and value and rng.random() < 0.93:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if (chance := rng.random()) < 0.04:
            del value[key]
        elif chance < 0.07:
            value[key] = rng.choice(list(value.values()) if isinstance(value, dict) else value)
        else:
            value[key] = mutated(value[key], rng)
        return value
    if isinstance(value, str) and value[:1] in ("{", "[") and rng.random() < 0.9:
        with contextlib.suppress(ValueError):
            return json.dumps(mutated(json.loads(value), rng))
    return json.loads(json.dumps(rng.choice([*ODD, [value], {"value": value}, str(value)])))


def mutate(data: bytes, most: int, seed: int) -> bytes:
    rng, lines = random.Random(seed), data.split(b"\n")
    at = rng.choice([n for n, line in enumerate(lines) if b"{" in line] or [0])
    start = max(0, min(lines[at].find(b"{") % 99, lines[at].find(b"[") % 99, 6) * lines[at].startswith(b"data:"))
    with contextlib.suppress(ValueError, RecursionError):
        if rng.random() < 0.85:
            lines[at] = lines[at][:start] + json.dumps(mutated(json.loads(lines[at][start:]), rng)).encode()
            return b"\n".join(lines)[:most]
    return atheris.Mutate(data, most)


def streams(data: bytes) -> None:
    text = data.decode(errors="replace")
    assert "".join(sse.split(text)) == text
    for api in providers.WRITABLE:
        providers.has_ended(api, text)
        for streamed in (True, False):
            outcome = {"body": text, "stream": streamed}
            dumps(providers.read_reply(api, outcome).to_json())
            written = providers.write_reply(api, providers.Reply("said"), {"stream": streamed}, outcome)
            assert providers.read_reply(api, written).text == "said"
    for payload in sse.payloads(text):
        assert all(isinstance(message.text, str) for message in providers.read_messages(payload))


def stream_seeds() -> list[bytes]:
    says = [provider.Say("Some words."), provider.Say(calls=[("get", {"a": 1}), ("put", {})])]
    asked = [provider.Request({}, model="m", streamed=streamed) for streamed in (True, False)]
    answers = [format.reply(say, request) for format in provider.FORMATS.values() for say in says for request in asked]
    return [b"".join(provider.as_bytes(answer)) for answer in answers]


def codec(data: bytes) -> None:
    try:
        tree = loads(data)
    except (ValueError, RecursionError):
        return
    assert values.read(loads(dumps(values.encode(tree)))) == tree
    dumps(values.plain(tree))
    values.encode(values.rebuild_untrusted(tree))
    values.conform(values.plain(tree), tree), values.stray_field({"a": 1}, tree)


def codec_seeds() -> list[bytes]:
    sys.path.append(str(TESTS / "trace"))
    from test_values import VALUES

    return [dumps(values.encode(value)) for value in [*VALUES, KeyError("a"), OSError(2, "gone")]]


def imports(data: bytes) -> None:
    """It is refused with a message, or every command can read it."""
    shutil.rmtree(".blackbox", ignore_errors=True)
    Path("export").write_bytes(data)
    try:
        runs = blackbox_importers.import_files("export")
    except BlackboxError as error:
        if failure := re.search(r"the reader for \S+ failed on it.*", str(error)):
            raise AssertionError(failure[0]) from None
        runs = getattr(error, "runs", [])
    for run in runs[:1]:
        for words in (["show", run.id], ["show", run.id, "--json"], ["runs"], ["diagnose", run.id, "--rank-only"]):
            with contextlib.suppress(SystemExit):
                cli(words)


def import_seeds() -> list[bytes]:
    seeds = [gzip.decompress(path.read_bytes()) for path in sorted((TESTS / "exports").glob("*.gz"))]
    for n, seed in enumerate(seeds):
        with contextlib.suppress(ValueError):
            seeds[n] = json.dumps(json.loads(seed)).encode()
    call = {"id": "c", "type": "function", "function": {"name": "get", "arguments": '{"a": 1}'}}
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
    chat += [{"role": "tool", "tool_call_id": "c", "content": "2"}, {"role": "assistant", "content": "Two."}]
    seen = {"id": "o", "traceId": "t", "type": "GENERATION", "startTime": "2026-01-01T00:00:00Z", "model": "m"}
    seen |= {"input": chat[:3], "output": chat[3], "usageDetails": {"input": 3}}
    return [*seeds, dumps({"messages": chat}), dumps({"id": "t", "observations": [seen], "scores": []})]


def reader_seeds() -> list[bytes]:
    forms = [(form, logs.story(1, form)) for form in map(logs.module, logs.FORMATS)]
    seeds = [form.save(form.records(story), story) for form, story in forms]
    # A document, or a cassette, is given again as one line of JSON, since that is what `mutate` takes apart.
    for seed in list(seeds):
        with contextlib.suppress(yaml.YAMLError, TypeError):
            seeds.append(json.dumps(yaml.safe_load(seed)).encode())
    return seeds


def bundles(data: bytes) -> None:
    """With its hashes put right again, so that an edit gets past them."""
    lines, names = [], {}
    for line in data.decode(errors="replace").splitlines():
        for old, new in names.items():
            line = line.replace(old, new)
        with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
            record, head = json.loads(line), b""
            if "content" in record:
                was, now = record.pop("was"), digest(record["content"].encode()).hex()
                names |= {was: now} if isinstance(was, str) and len(was) == 32 and was != now else {}
            for event in record.get("events", ()):
                record["hash"] = (head := digest(head + event.encode())).hex()
            line = json.dumps(record)
        lines.append(line)
    imports("\n".join(lines).encode(errors="replace"))


def bundle_seeds() -> list[bytes]:
    records = [json.loads(line) for line in (TESTS / "formats/1/runs.bundle").read_text().splitlines()]
    named = [one | {"was": digest(one["content"].encode()).hex()} if "content" in one else one for one in records]
    return ["\n".join(map(json.dumps, named)).encode()]


TARGETS = {"streams": (streams, stream_seeds), "values": (codec, codec_seeds)}
TARGETS |= {
    "importers": (imports, import_seeds),
    "readers": (imports, reader_seeds),
    "bundles": (bundles, bundle_seeds),
}


def main(name: str, seconds: str = "180") -> None:
    (target, seeds), found = TARGETS[name], set()
    FINDINGS.mkdir(parents=True, exist_ok=True)
    os.chdir(tempfile.mkdtemp(dir=FINDINGS))
    os.environ["BLACKBOX_DIR"] = ".blackbox"
    Path("corpus").mkdir()
    for n, seed in enumerate(seeds()):
        Path("corpus", str(n)).write_bytes(seed)

    def attempt(data: bytes) -> None:
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                target(data)
        except Exception as error:
            ours = [one for one in traceback.extract_tb(error.__traceback__) if "site-packages" not in one.filename]
            kind = f"{name}-{type(error).__name__}-{Path(ours[-1].filename).stem}-{ours[-1].lineno}"
            if kind not in found:
                found.add(kind)
                (FINDINGS / kind).write_bytes(data)
                print(f"FOUND {kind}: {error!s:.100} | {ours[-1].line}", flush=True)

    flags = [f"-max_total_time={seconds}", "-max_len=200000", "-verbosity=0", "-print_final_stats=1", "-timeout=30"]
    atheris.Setup([sys.argv[0], "corpus", *flags], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
