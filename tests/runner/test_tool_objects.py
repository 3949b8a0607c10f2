import json

import pytest

import blackbox
from blackbox_importers import import_files
from support.provider import tool_results
from support.samples import WEATHER, saved

pytestmark = pytest.mark.slow
HEAD = """
from pathlib import Path
from pydantic import BaseModel, Field

class Place(BaseModel):
    city: str

def _work(city, days):
    Path("ran").write_text(city)
    return f"{city} for {days + 1} days"
"""
FUNCTION = '''(city: str, days: int = 1) -> str:
    """Say what the sky does.

    Args:
        city: Where.
        days: How long.
    """
    return _work(city, days)
'''
LANGCHAIN = "from langchain_core.tools import BaseTool, StructuredTool, Tool, tool\n"
LANGCHAIN_CLASS = f"""{LANGCHAIN}
class Sky(BaseTool):
    name: str = "NAME"
    description: str = "Say what the sky does."
    def _run(self, city: str, days: int = 1, run_manager=None):
        return _work(city, days)
"""
AGENTS = "from agents import Agent, FunctionTool, RunContextWrapper, function_tool\n"
PYDANTIC_AI = "from pydantic_ai import Agent, FunctionToolset, RunContext, Tool\n"


def with_context(annotation):
    return FUNCTION.replace("(city: str", f"(ctx: {annotation}, city: str")


# In each, the tool is NAME, and no variable or public function is.
MODULES = {
    "langchain": f"{LANGCHAIN}@tool('NAME')\ndef sky{FUNCTION}",
    "langchain async": f"{LANGCHAIN}@tool('NAME')\nasync def sky{FUNCTION}",
    "langchain list": f"{LANGCHAIN}def _sky{FUNCTION}\nALL = [StructuredTool.from_function(_sky, name='NAME')]",
    "langchain class": f"{LANGCHAIN_CLASS}\nsky = Sky()",
    "langchain method": f"""{LANGCHAIN}
class Station:
    days = 2
    def sky(self, city: str, days: int = 0):
        "Say what the sky does."
        return _work(city, self.days)
sky = StructuredTool.from_function(Station().sky, name="NAME")""",
    "langchain artifact": f"{LANGCHAIN}@tool('NAME', response_format='content_and_artifact')\ndef sky"
    + FUNCTION.replace("days)\n", "days), object()\n"),
    "langchain runtime": f"{LANGCHAIN}from langchain.tools import ToolRuntime\n@tool('NAME')\ndef sky"
    + FUNCTION.replace("city: str", "city: str, runtime: ToolRuntime"),
    "agents": f"{AGENTS}@function_tool(name_override='NAME')\ndef sky{FUNCTION}",
    "agents context": f"{AGENTS}async def _sky{with_context('RunContextWrapper')}\n"
    "agent = Agent('a', tools=[function_tool(_sky, name_override='NAME')])",
    "agents by hand": f"""{AGENTS}import json
async def _invoke(ctx, text):
    return _work(json.loads(text)["city"], 2)
sky = FunctionTool("NAME", "Say what the sky does.", Place.model_json_schema(), _invoke)""",
    "pydantic-ai": f"{PYDANTIC_AI}def _sky{FUNCTION}\nsky = Tool(_sky, name='NAME')",
    "pydantic-ai agent": f"{PYDANTIC_AI}agent = Agent()\n@agent.tool(name='NAME')\n"
    f"def _sky{with_context('RunContext')}",
    "pydantic-ai model": f"""{PYDANTIC_AI}
def _sky(place: Place):
    "Say what the sky does."
    return _work(place.city, 2)
kit = FunctionToolset([Tool(_sky, name="NAME")])""",
    "smolagents": f"from smolagents import tool\n@tool\ndef sky{FUNCTION}\nsky.name = 'NAME'",
    "smolagents class": """from smolagents import Tool
class Sky(Tool):
    name, description, output_type = "NAME", "Say what the sky does.", "string"
    inputs = {"city": {"type": "string", "description": "Where."}, "days": {"type": "integer", "description": "For."}}
    def setup(self):
        self.work, self.is_initialized = _work, True
    def forward(self, city, days):
        return self.work(city, days)
sky = Sky()""",
    "mcp server": f"from mcp.server import MCPServer\nserver = MCPServer()\n@server.tool('NAME')\ndef _sky{FUNCTION}",
}


@pytest.fixture
def call(cli, provider, project):
    """Return a function that forks an import into a new call of a tool in a module with this text."""
    (project / "models.yaml").write_text(json.dumps({"models": {"local": {"url": provider.url}}}))
    provider.says("Done.")

    def fork(text, name, *flags, arguments=None, log=WEATHER):
        (run,) = import_files(saved(log), failed=True)
        module = f"tools_{abs(hash(text + name))}"
        (project / f"{module}.py").write_text(HEAD + text.replace("NAME", name))
        asked = json.dumps(
            {"name": name.lower().replace(" ", "_"), "arguments": arguments or {"city": "Goa", "days": "2"}}
        )
        return cli(
            "fork", run.id, 1, "--tool-call", asked, "--tools", module, "--model", "local", "--json", *flags
        ).json

    return fork


def definition(request, name):
    return next(tool["function"] for tool in request["tools"] if tool["function"]["name"] == name)


@pytest.mark.parametrize("kind", MODULES)
def test_a_frameworks_tool_answers_under_its_own_name_and_with_its_own_definition(kind, call, provider):
    # All but smolagents convert an argument to its type.
    fork = call(MODULES[kind], "get_sky", arguments={"city": "Goa", "days": 2 if "smolagents" in kind else "2"})
    assert (fork["status"], tool_results(provider.requests[0])) == ("done", ["Goa for 3 days"])
    offered = definition(provider.requests[0], "get_sky")
    assert "Say what the sky does." in offered["description"] and "city" in offered["parameters"]["required"]
    assert offered["parameters"]["properties"].keys() <= {"city", "days"}


@pytest.mark.parametrize("kind", ["langchain", "agents", "pydantic-ai agent"])
def test_a_frameworks_tool_that_writes_is_held(kind, call, project):
    assert call(MODULES[kind], "send_sky")["status"] == "held" and not (project / "ran").exists()
    assert call(MODULES[kind], "send_sky", "--allow", "send_sky")["status"] == "done"
    assert (project / "ran").read_text() == "Goa"


@pytest.mark.parametrize(
    "text",
    [
        f"{LANGCHAIN}import blackbox\n@tool('NAME')\n@blackbox.tool(effect='write')\ndef sky{FUNCTION}",
        f"{AGENTS}import blackbox\n@function_tool(name_override='NAME')\n"
        f"@blackbox.tool(effect='write')\ndef _sky{FUNCTION}",
        f"{AGENTS}@function_tool(name_override='NAME', needs_approval=True)\ndef sky{FUNCTION}",
        f"{PYDANTIC_AI}def _sky{FUNCTION}\nsky = Tool(_sky, name='NAME', requires_approval=True)",
    ],
    ids=["declared in langchain", "declared in agents", "approval in agents", "approval in pydantic-ai"],
)
def test_a_tool_that_says_it_writes_is_held_whatever_its_name(text, call, provider):
    assert call(text, "get_sky")["status"] == "held"
    call(text, "get_sky", "--allow", "get_sky")
    assert tool_results(provider.requests[0]) == ["Goa for 3 days"]


@pytest.mark.parametrize("kind", ["agents context", "pydantic-ai agent"])
def test_a_tool_that_uses_its_frameworks_context_is_held_with_the_reason(kind, call, provider):
    text = MODULES[kind].replace("_work(city, days)", "_work(city, ctx.days)")
    fork = call(text, "get_sky")
    assert fork["status"] == "held" and "`ctx`" in " ".join(fork["notes"]) and not provider.requests
    assert call(f"{text}\ndef get_sky(city, days): return 'plain'", "get_sky")["status"] == "done"


def test_a_tool_with_one_text_and_a_name_in_words(call, provider):
    text = f"{LANGCHAIN}sky = Tool('NAME', lambda where: _work(where, 2), 'Say.')"
    call(text, "Get Sky", arguments={"__arg1": "Goa"})
    assert tool_results(provider.requests[0]) == ["Goa for 3 days"]


def test_arguments_get_their_types_and_the_defaults_in_fields(call, provider):
    text = f"""{LANGCHAIN}
@tool
def get_sky(place: Place, days: int = Field(2, description="For.")):
    "Say."
    return _work(place.city, days)"""
    call(text, "get_sky", arguments={"place": {"city": "Goa"}})
    assert tool_results(provider.requests[0]) == ["Goa for 3 days"]


def test_a_definition_that_the_export_only_names_is_completed(call, provider):
    call(MODULES["langchain"], "get_sky", log={"messages": WEATHER, "tools": [{"name": "get_sky"}]})
    assert definition(provider.requests[0], "get_sky")["parameters"]["required"] == ["city"]


def test_python_takes_objects_alone_in_a_list_or_in_a_mapping(call, provider):
    from langchain_core.tools import StructuredTool

    sky = StructuredTool.from_function(lambda city: f"Sun in {city}", name="send_sky", description="Say.")
    (run,) = import_files(saved(WEATHER))
    change = blackbox.Change("output", {"tool_calls": [{"name": "send_sky", "arguments": {"city": "Goa"}}]})
    for tools in (sky, [sky, len], {"send_sky": sky}):
        fork = blackbox.fork(run.id, 1, change, model="local", tools=tools, allow=sky)
        assert fork.step(2).output == {"result": "Sun in Goa"}
    with pytest.raises(blackbox.UsageError, match="tool objects"):
        blackbox.fork(run.id, 1, change, model="local", tools=[7])
