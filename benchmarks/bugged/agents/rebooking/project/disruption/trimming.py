from agents.run import CallModelData, ModelInputData

from disruption.settings import Settings


class Trimmer:
    """Keeps long tickets cheap, by shortening tool results and forgetting old ones."""

    def __init__(self, settings: Settings) -> None:
        self.kept = settings.results_kept
        self.width = settings.result_width

    def __call__(self, call: CallModelData) -> ModelInputData:
        items = [dict(item) for item in call.model_data.input]
        results = [item for item in items if item.get("type") == "function_call_output"]
        for item in results[: -self.kept]:
            item["output"] = "(no longer shown)"
        for item in results:
            item["output"] = item["output"][: self.width]
        return ModelInputData(input=items, instructions=call.model_data.instructions)
