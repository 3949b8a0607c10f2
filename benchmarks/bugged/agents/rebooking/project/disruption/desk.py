from dataclasses import asdict

from agents import Agent, ModelSettings, OpenAIResponsesModel, RunConfig, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from disruption.briefing import Briefing
from disruption.decision import Decision
from disruption.operations import Operations
from disruption.settings import Settings
from disruption.trimming import Trimmer

set_tracing_disabled(True)


class Desk:
    def __init__(self, client: AsyncOpenAI, settings: Settings) -> None:
        self.settings = settings
        self.briefing = Briefing(settings)
        operations = Operations()
        methods = [operations.get_booking, operations.search_flights, operations.get_care_policy]
        self.agent = Agent(
            name="Disruption desk",
            instructions=self.briefing.instructions,
            tools=[function_tool(method) for method in methods],
            model=OpenAIResponsesModel(settings.model, client),
            model_settings=ModelSettings(
                temperature=settings.temperature,
                max_tokens=settings.reply_tokens,
            ),
        )

    async def resolve(self, reference: str, message: str) -> Decision:
        result = await Runner.run(
            self.agent,
            self.briefing.describe(reference, message),
            max_turns=self.settings.max_turns,
            run_config=RunConfig(call_model_input_filter=Trimmer(self.settings)),
        )
        return Decision.from_reply(result.final_output)


async def handle_ticket(reference: str, message: str) -> dict:
    async with AsyncOpenAI() as client:
        decision = await Desk(client, Settings()).resolve(reference, message)
    return asdict(decision)
