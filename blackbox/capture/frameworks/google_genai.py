"""Google's Gen AI client: its calls over httpx, and the functions that it calls by itself."""

from __future__ import annotations

import importlib
from typing import Any

from blackbox.capture.frameworks.calls import acall, call
from blackbox.capture.patching import around, require
from blackbox.engine.scope import instrumented


def install(module: Any) -> None:
    client, calling = (importlib.import_module(f"google.genai.{name}") for name in ("_api_client", "_extra_utils"))
    require(client, "BaseApiClient._use_aiohttp")
    require(calling, "invoke_function_from_dict_args", "invoke_function_from_dict_args_async")

    def using(step: Any) -> Any:
        def use(original: Any, args: dict[str, Any], function: Any) -> Any:
            return step(function.__name__, args, lambda given: original(given, function), function)

        return use

    around(client.BaseApiClient, "_use_aiohttp", lambda original, self: instrumented() is None and original(self))
    around(calling, "invoke_function_from_dict_args", using(call))
    around(calling, "invoke_function_from_dict_args_async", using(acall))
