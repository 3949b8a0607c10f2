"""The patches for what an agent runs: programs, and what frameworks do around tools."""

from __future__ import annotations

from blackbox.capture import (
    subprocesses,
)
from blackbox.capture.frameworks import google_genai, langchain, openai_agents, pydantic_ai, smolagents
from blackbox.capture.patch_table.groups import Library, PatchGroup, When, each
from blackbox.capture.patching import Patch

GROUPS = (
    PatchGroup(
        "subprocesses",
        When.INSTRUMENTED,
        [
            Patch("subprocess:run", subprocesses.run, may_write=True),
            Patch("subprocess:call", subprocesses.call, may_write=True),
            Patch("os:system", subprocesses.system, may_write=True),
        ],
    ),
    PatchGroup(
        "smolagents",
        When.INSTRUMENTED,
        [
            Patch("smolagents:Tool.__call__", smolagents.call_tool, may_write=True),
            Patch("smolagents:MultiStepAgent.run", smolagents.run_agent, optional=True),
        ],
        Library("smolagents", "smolagents"),
    ),
    PatchGroup(
        "openai-agents",
        When.INSTRUMENTED,
        [
            Patch("agents.tool:_FailureHandlingFunctionToolInvoker.__call__", openai_agents.call_tool, may_write=True),
            Patch("agents.tool:_invoke_function_tool_with_metadata", openai_agents.call_handmade_tool, may_write=True),
            Patch("agents:Handoff.on_invoke_handoff", replace=openai_agents.handoff_property),
            *each(
                "agents.run_internal.run_loop:",
                "run_single_turn run_single_turn_streamed",
                openai_agents.run_turn,
                optional=True,
            ),
        ],
        Library("openai-agents", "agents", "Runner"),
    ),
    PatchGroup(
        "pydantic-ai",
        When.INSTRUMENTED,
        [Patch("pydantic_ai.toolsets:FunctionToolset.call_tool", pydantic_ai.call_tool, may_write=True)],
        Library("pydantic-ai-slim", "pydantic_ai"),
        running_agent=pydantic_ai.running_agent,
    ),
    PatchGroup(
        "langchain",
        When.INSTRUMENTED,
        [
            # These two patch `_run` and `_arun` of each class of tool, when one of that class is first used.
            Patch("langchain_core.tools.base:BaseTool.run", langchain.run_tool, may_write=True),
            Patch("langchain_core.tools.base:BaseTool.arun", langchain.run_async_tool, may_write=True),
        ],
        Library("langchain-core", "langchain_core.tools.base"),
        running_agent=langchain.running_agent,
    ),
    PatchGroup(
        "google-genai",
        When.INSTRUMENTED,
        [
            Patch("google.genai._api_client:BaseApiClient._use_aiohttp", google_genai.use_aiohttp),
            Patch("google.genai._extra_utils:invoke_function_from_dict_args", google_genai.call_tool, may_write=True),
            Patch(
                "google.genai._extra_utils:invoke_function_from_dict_args_async",
                google_genai.call_async_tool,
                may_write=True,
            ),
        ],
        Library("google-genai", "google.genai"),
    ),
)
