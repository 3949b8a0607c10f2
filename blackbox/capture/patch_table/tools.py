"""The patches for what an agent runs. Those of frameworks make no tool's step, and stand on public names."""

from __future__ import annotations

from blackbox.capture import agents, graphs, popen, subprocesses
from blackbox.capture.covering import announced, watch
from blackbox.capture.patch_table.groups import Library, PatchGroup, When, each
from blackbox.capture.patching import Patch

GROUPS = (
    PatchGroup("the functions of tools", When.RUN, [], after=watch.start_watching),
    PatchGroup(
        "subprocesses",
        When.INSTRUMENTED,
        [
            Patch("subprocess:run", subprocesses.run, may_write=True),
            Patch("subprocess:call", subprocesses.call, may_write=True),
            Patch("os:system", subprocesses.system, may_write=True),
            Patch("subprocess:Popen.__init__", popen.start, may_write=True),
            *each("subprocess:Popen.", "wait poll communicate", popen.wait),
        ],
    ),
    PatchGroup(
        "smolagents",
        When.INSTRUMENTED,
        [
            Patch("smolagents:Tool.__call__", announced.call_smolagents_tool, optional=True),
            Patch("smolagents:MultiStepAgent.run", agents.run_smolagent, optional=True),
        ],
        Library("smolagents", "smolagents"),
    ),
    PatchGroup(
        "openai-agents",
        When.INSTRUMENTED,
        [
            Patch("agents:Handoff.on_invoke_handoff", replace=agents.handoff_property, optional=True),
            Patch("agents:function_span", announced.open_function_span, optional=True),
            Patch("agents:agent_span", agents.open_agent_span, optional=True),
        ],
        Library("openai-agents", "agents", "Runner"),
        running_agent=agents.running_sdk_agent,
    ),
    PatchGroup(
        "pydantic-ai",
        When.INSTRUMENTED,
        [
            Patch("pydantic_ai:FunctionToolset.call_tool", announced.call_pydantic_ai_tool, optional=True),
            Patch("pydantic_ai:Agent.iter", agents.iterate_pydantic_ai_agent, optional=True),
        ],
        Library("pydantic-ai-slim", "pydantic_ai"),
    ),
    PatchGroup(
        "langchain",
        When.INSTRUMENTED,
        [
            Patch("langchain_core.tools.base:BaseTool.run", announced.run_langchain_tool, optional=True),
            Patch("langchain_core.tools.base:BaseTool.arun", announced.run_async_langchain_tool, optional=True),
        ],
        Library("langchain-core", "langchain_core.tools.base"),
        running_agent=agents.running_langchain_agent,
    ),
    PatchGroup(
        "langchain events",
        When.RUN,
        [
            Patch(f"{graphs.CALLBACKS}:CallbackManager.on_custom_event", graphs.on_custom_event, optional=True),
            Patch(f"{graphs.CALLBACKS}:AsyncCallbackManager.on_custom_event", graphs.on_async_event, optional=True),
        ],
        Library("langchain-core", graphs.CALLBACKS),
    ),
    PatchGroup(
        "langgraph",
        When.RUN,
        each("langgraph.pregel:Pregel.", "stream astream", graphs.stream, optional=True),
        Library("langgraph", "langgraph.pregel"),
    ),
    PatchGroup(
        "langgraph's store",
        When.RUN,
        [
            Patch("langgraph.store.memory:InMemoryStore.batch", graphs.use_store, optional=True),
            Patch("langgraph.store.memory:InMemoryStore.abatch", graphs.use_async_store, optional=True),
        ],
        Library("langgraph", "langgraph.store.memory"),
    ),
)
