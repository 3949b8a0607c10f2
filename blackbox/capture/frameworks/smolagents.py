"""smolagents: tool-calling agents, code agents and managed agents."""

from __future__ import annotations

from typing import Any

from blackbox.capture.frameworks.calls import call, speaking
from blackbox.capture.patching import around, require
from blackbox.engine.scope import instrumented


def install(module: Any) -> None:
    require(module, "Tool.__call__", "MultiStepAgent.run", "FinalAnswerTool")
    given_as, returned_as = module.agent_types.handle_agent_input_types, module.agent_types.handle_agent_output_types

    def use(original: Any, tool: Any, *args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any) -> Any:
        if instrumented() is None or type(tool) is module.FinalAnswerTool:
            return original(tool, *args, sanitize_inputs_outputs=sanitize_inputs_outputs, **kwargs)
        if len(args) == 1 and not kwargs and isinstance(args[0], dict) and args[0].keys() <= tool.inputs.keys():
            kwargs, args = args[0], args[1:]
        if sanitize_inputs_outputs:
            args, kwargs = given_as(*args, **kwargs)
        named = dict(zip(tool.inputs, args, strict=False))
        extra = args[len(named) :]  # too many, which fails as it would have
        result = call(tool.name, named | kwargs, lambda given: original(tool, *extra, **given), tool.forward)
        return returned_as(result, tool.output_type) if sanitize_inputs_outputs else result

    def run(original: Any, agent: Any, *args: Any, **kwargs: Any) -> Any:
        with speaking(agent.name):
            return original(agent, *args, **kwargs)

    around(module.Tool, "__call__", use)
    around(module.MultiStepAgent, "run", run)
