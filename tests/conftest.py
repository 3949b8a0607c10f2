import asyncio
import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import anthropic
import httpx
import openai
import pytest
from click.testing import CliRunner

import blackbox
from blackbox.engine.process_wide import process_wide
from blackbox.engine.scope import current
from blackbox.sandbox import strongest_backend
from blackbox.sandbox.bubblewrap import why_no_sandbox as sandbox_problem
from blackbox_cli.main import cli as command_line
from support.payments import Payments
from support.processes import free_port, listens, until
from support.provider import Provider
from support.provider.scripts import manual_script
from support.screens import use_screen
from support.shop import Shop
from support.tea import Tea


def pytest_configure():
    # A suite started in the background ignores Ctrl-C, and so would every process that its tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    # A re-run searches this process's objects for locks and databases, and what the imports made has none in use.
    gc.freeze()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Each test works in its own folder, with its own store and no keys."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "AZURE_", "BLACKBOX_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("BLACKBOX_DIR", str(tmp_path / ".blackbox"))
    monkeypatch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process_wide, "instrumented", process_wide.instrumented)  # so that `instrument()` ends with it
    current.set(None)  # a test before may have abandoned a supervised run
    return tmp_path


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def client(provider):
    with blackbox.wrap(openai.OpenAI(base_url=provider.url, api_key="test")) as client:
        yield client


@pytest.fixture
def aclient(provider):
    return blackbox.wrap(openai.AsyncOpenAI(base_url=provider.url, api_key="test"))


@pytest.fixture
def claude(provider):
    with blackbox.wrap(anthropic.Anthropic(base_url=provider.root, api_key="test")) as client:
        yield client


@pytest.fixture
def tea(project, provider, monkeypatch):
    tea = Tea(project, provider, monkeypatch)
    yield tea
    tea.unload()


@pytest.fixture
def ask(client):
    def ask(prompt, **options):
        options = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}]} | options
        return client.chat.completions.create(**options).choices[0].message.content

    return ask


@pytest.fixture
def aask(aclient):
    async def aask(prompt):
        reply = await aclient.chat.completions.create(
            model="gpt-4o-mini", messages=[{"role": "user", "content": prompt}]
        )
        return reply.choices[0].message.content

    return aask


@pytest.fixture
def replays(provider):
    """Replay a run as it is stored, and check that it came out the same without a request."""

    def replays(trace, times=1):
        before = len(provider.requests)
        for _ in range(times):
            again = blackbox.replay(trace.id)
            assert (again.status, again.error, again.plain_output) == (trace.status, trace.error, trace.plain_output)
            assert [(s.name, s.parent, s.plain_output) for s in again.steps] == [
                (s.name, s.parent, s.plain_output) for s in trace.steps
            ]
            assert again.live_model_calls == 0
            assert not [note for note in again.notes if "recorded order" in note]
        assert len(provider.requests) == before
        return again

    return replays


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    def refused(self, *words):
        """Exit 2, with one message that holds these words, and no traceback."""
        assert (self.code, self.out) == (2, ""), self
        assert self.err.startswith("Error: ") and self.err.count("\n") == 1 and "Traceback" not in self.err, self.err
        assert all(word in self.err for word in words), self.err


@pytest.fixture
def cli():
    """The command line in this process, where a test's own functions can be re-run."""

    def cli(*args, **options):
        result = CliRunner().invoke(command_line, list(map(str, args)), catch_exceptions=False, **options)
        return Ran(result.exit_code, result.stdout, result.stderr)

    return cli


@pytest.fixture
def shell(provider, project):
    """Real processes. Only those started with `keys` know a key and the provider's address."""

    class Shell:
        keys = {"OPENAI_API_KEY": "made-up-key-1234567890", "OPENAI_BASE_URL": provider.url}  # noqa: RUF012

        def write(self, name, text):
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(textwrap.dedent(text), encoding="utf-8")

        def start(self, *args, env=None, **options):
            env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | (env or {})
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE, "text": True}
            return subprocess.Popen([sys.executable, *map(str, args)], env=env, **pipes | options)

        def python(self, *args, stdin="", **options):
            process = self.start(*args, **options)
            try:
                out, err = process.communicate(stdin)
            finally:
                process.kill()  # if the test has timed out
            return Ran(process.returncode, out, err)

        def record(self, *args, env=None, **options):
            ran = self.python(*args, env=self.keys | (env or {}), **options)
            assert ran.code == 0, ran.err
            return ran

        def blackbox(self, *args, **options):
            return self.python("-P", "-m", "blackbox_cli", *args, **options)

    return Shell()


@pytest.fixture
def reader(shell, provider, monkeypatch):
    """The environment of someone who follows the manual, with a scripted model behind their key."""
    provider.script = manual_script
    named = {"SLACK_URL": "json://127.0.0.1", "PAGERDUTY_URL": "json://127.0.0.1", "KAFKA_PASSWORD": "x"}
    for name, value in (shell.keys | named).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the plugins that we test with take seconds to load
    monkeypatch.delenv("CI", raising=False)


@pytest.fixture
def bubblewrap():
    if why := sandbox_problem():
        pytest.skip(why)


@pytest.fixture
def overlay(project):
    found, problems = strongest_backend(str(project))
    if found != "namespaces":
        pytest.skip(f"there are no namespaces here: {problems}")


@pytest.fixture
def audit_only(monkeypatch):
    monkeypatch.setenv("BLACKBOX_CONFINEMENT", "audit")


@pytest.fixture
def payments(shell):
    yield Payments(shell)
    Path("go").touch()  # so that no resumed run outlives the test


@pytest.fixture
def shop(client, provider):
    return Shop(client, provider)


@pytest.fixture(scope="session")
def demo_store(tmp_path_factory):
    """The folder of a store that holds only the demo's failed run, and that run's id."""
    folder = tmp_path_factory.mktemp("demo")
    code = "import blackbox; from blackbox.demo import support as s; s.plant_fault(); "
    code += "print(blackbox.run(s.support_agent, s.QUESTION, check=s.refunds_in_full).id)"
    env = os.environ | {"BLACKBOX_DIR": str(folder / ".blackbox")}
    return folder / ".blackbox", subprocess.check_output(
        [sys.executable, "-c", code], cwd=folder, env=env, text=True
    ).strip()


@pytest.fixture
def failed(demo_store, project):
    """The id of the demo's failed run, in this test's store."""
    shutil.copytree(demo_store[0], project / ".blackbox", dirs_exist_ok=True)
    return demo_store[1]


@pytest.fixture
def serve(shell):
    """Starts `blackbox ui`, and gives a client for it that has the token."""
    started = []

    def serve(*flags, env=None):
        started.append(process := shell.start("-m", "blackbox_cli", "ui", "--port", 0, "--json", *flags, env=env))
        told = json.loads(process.stdout.readline() or pytest.fail(process.stderr.read()))
        root, headers = told["url"].partition("/?")[0], {"authorization": f"Bearer {told['token']}"}
        client = httpx.Client(base_url=root, headers=headers, timeout=60)
        client.page, client.root, client.process = told["url"], root, process
        return client

    yield serve
    for process in started:
        process.terminate()
        assert "Traceback" not in process.communicate(timeout=20)[1]


@pytest.fixture
def page():
    """A page in real Chromium. Whatever it logs as an error, or asks of another host, fails the test."""
    program = os.environ.get("CHROMIUM") or next(
        filter(shutil.which, ("chromium", "chromium-browser", "google-chrome")), None
    )
    if program is None:
        pytest.skip("there is no Chromium on PATH, and $CHROMIUM is not set")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=shutil.which(program)) as browser:
        page, local = browser.new_context().new_page(), ("http://127.0.0.1", "file:", "blob:", "data:")
        use_screen(page, "wide", "light")
        page.problems = []
        page.on("console", lambda message: message.type == "error" and page.problems.append(message.text))
        page.on("pageerror", lambda error: page.problems.append(str(error)))
        page.on("request", lambda request: request.url.startswith(local) or page.problems.append(request.url))
        yield page
        assert page.problems == []
        assert not page.locator(".toast.bad").all_inner_texts()


@pytest.fixture(params=[("wide", "light"), ("narrow", "dark")], ids="-".join)
def each_page(request, page):
    """The page, once as on a laptop and once as on a phone."""
    use_screen(page, *request.param)
    return page


@pytest.fixture
def ollama():
    """The process that serves the real model `smollm2`, at its `url`."""
    port, script = free_port(), Path(__file__).parents[1] / "scripts" / "ollama.sh"
    env = os.environ | {"BLACKBOX_OLLAMA_PORT": str(port)}
    with subprocess.Popen([script, "serve"], env=env, stderr=subprocess.DEVNULL) as process:
        until(lambda: listens(port) or (process.poll() and pytest.fail("Run this first: scripts/ollama.sh setup")))
        process.url = f"http://127.0.0.1:{port}/v1"
        yield process
        process.terminate()


@pytest.fixture
def with_mcp():
    from mcp import Client, StdioServerParameters

    def with_mcp(journey, *flags):
        async def main():
            server = StdioServerParameters(
                command=sys.executable, args=["-m", "blackbox_cli", "mcp", *flags], env=dict(os.environ)
            )
            async with Client(server) as client:

                async def call(tool, progress=None, /, **arguments):
                    result = await client.call_tool(tool, arguments, progress_callback=progress)
                    assert len(result.content[0].text) < 40_000
                    return result.content[0].text if result.is_error else result.structured_content

                await journey(client, call)

        asyncio.run(main())

    return with_mcp
