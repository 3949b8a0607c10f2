"""smolagents: tool-calling agents, code agents and managed agents."""

from __future__ import annotations

import sys
from typing import Any

from blackbox.capture.frameworks.calls import FrameworkCall, as_agent
from blackbox.capture.frameworks.mcp_hints import agreed_hint
from blackbox.capture.hooks import Original
from blackbox.engine.scope import instrumented


def call_tool(original: Original, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Make a step of the tool itself. smolagents' conversion of its arguments and its result stays outside."""
    smolagents = sys.modules["smolagents"]
    if instrumented() is None or type(tool) is smolagents.FinalAnswerTool:
        return original(tool, *args, **kwargs)
    converts = kwargs.pop("sanitize_inputs_outputs", False)
    convert_result = smolagents.agent_types.handle_agent_output_types
    if len(args) == 1 and not kwargs and isinstance(args[0], dict) and args[0].keys() <= tool.inputs.keys():
        kwargs = args[0]
        args = args[1:]
    if converts:
        args, kwargs = smolagents.agent_types.handle_agent_input_types(*args, **kwargs)
    named = dict(zip(tool.inputs, args, strict=False))
    surplus = args[len(named) :]  # with too many arguments, it fails as it would have
    call = FrameworkCall(tool.name, named | kwargs, lambda given: original(tool, *surplus, **given), tool.forward)
    if type(tool).__module__.startswith("mcpadapt."):  # its wrappers keep neither the annotations nor the server
        call.hint = agreed_hint(tool.name)
    result = call.run()
    return convert_result(result, tool.output_type) if converts else result


def run_agent(original: Original, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    with as_agent(agent.name):
        return original(agent, *args, **kwargs)
