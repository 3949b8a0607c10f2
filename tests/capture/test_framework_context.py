"""What frameworks give a tool beside the model's arguments, and what LangGraph's tools do with their graph."""

import pytest

from support.loop import plan

pytestmark = pytest.mark.slow
PRELUDE = """
        import asyncio, dataclasses, json, blackbox
        blackbox.instrument()

        @dataclasses.dataclass
        class Visit:
            customer: str
            seen: list

        @blackbox.tool(effect="read")
        def identify():
            return "bob"

        def balance_of(visit):
            visit.seen.append("balance")
            return {"ann": 129, "bob": 7}[visit.customer]

        def forked(trace, step, value):
            return blackbox.fork(trace, step, blackbox.Change("output", {"result": value}))
"""


@pytest.fixture(autouse=True)
def quiet(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


def test_a_tool_follows_its_frameworks_context(shell, provider):
    provider.script = plan(("get_balance", {}))
    shell.write(
        "agent.py",
        PRELUDE
        + """
        import agents, pydantic_ai
        from langchain.agents import create_agent
        from langchain.tools import ToolRuntime

        def on_agents_sdk(visit):
            @agents.function_tool
            def get_balance(ctx: agents.RunContextWrapper):
                return balance_of(ctx.context)

            agent = agents.Agent("desk", model="m", tools=[get_balance])
            return asyncio.run(agents.Runner.run(agent, "Go.", context=visit)).final_output

        def on_pydantic_ai(visit):
            async def get_balance(ctx: pydantic_ai.RunContext[Visit]):
                return balance_of(ctx.deps)

            return asyncio.run(pydantic_ai.Agent("openai-chat:m", tools=[get_balance]).run("Go.", deps=visit)).output

        def on_langgraph(visit):
            def get_balance(runtime: ToolRuntime[Visit]):
                "Give the balance."
                return balance_of(runtime.context)

            graph = create_agent("openai:m", [get_balance], context_schema=Visit)
            return graph.invoke({"messages": ["Go."]}, context=visit)["messages"][-1].text

        for ask in (on_agents_sdk, on_pydantic_ai, on_langgraph):
            def agent():
                visit = Visit(identify(), [])
                return ask(visit), visit.seen

            trace = blackbox.run(agent)
            again = blackbox.replay(trace)
            executed = [step.name for step in again.steps if step.executed]
            print(json.dumps([trace.step(3).input, again.output, executed, forked(trace, 1, "ann").output]))
        """,
    )
    assert shell.record("agent.py").out.splitlines() == ['[{}, ["7", ["balance"]], [], ["129", ["balance"]]]'] * 3


def test_a_graph_pauses_streams_and_takes_another_answer(shell, provider):
    provider.script = plan(("get_approval", {}))
    shell.write(
        "agent.py",
        PRELUDE
        + """
        from langchain.agents import create_agent
        from langchain.tools import ToolRuntime
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.types import Command, interrupt

        def get_approval(runtime: ToolRuntime):
            "Ask the manager."
            runtime.stream_writer({"doing": "asking"})
            return "approved" if interrupt("Refund?") == "yes" else "declined"

        def agent():
            graph = create_agent("openai:m", [get_approval], checkpointer=InMemorySaver())
            thread = {"configurable": {"thread_id": "1"}}
            heard = list(graph.stream({"messages": ["Go."]}, thread, stream_mode="custom"))
            (pause,) = graph.get_state(thread).interrupts
            return heard, pause.value, graph.invoke(Command(resume={pause.id: "yes"}), thread)["messages"][-1].text

        trace = blackbox.run(agent)
        again = blackbox.replay(trace)
        steps = [[step.name, step.status, step.error, step.executed] for step in again.steps if step.kind == "tool"]
        print(json.dumps([again.output, steps, forked(trace, 3, ["no"]).output]))
        """,
    )
    replayed, steps, forked = shell.record("agent.py").json
    assert replayed == [[{"doing": "asking"}], "Refund?", "approved"] and forked[2] == "declined"
    assert steps == [["get_approval", "paused", None, False], ["get_approval", "done", None, False]]


def test_what_a_served_tool_put_in_the_graphs_store_is_there(shell, provider):
    provider.script = plan(("save_fact", {"key": "tea"}), ("get_fact", {"key": "rye"}))
    shell.write(
        "agent.py",
        PRELUDE
        + """
        from langchain.agents import create_agent
        from langchain.tools import ToolRuntime
        from langgraph.store.memory import InMemoryStore

        def save_fact(key: str, runtime: ToolRuntime):
            "Keep a fact."
            runtime.store.put(("facts",), key, {"price": 12})

        def get_fact(key: str, runtime: ToolRuntime):
            "Give a fact."
            return [item.value for item in runtime.store.search(("facts",)) if item.key == key]

        def agent():
            create_agent("openai:m", [save_fact, get_fact], store=InMemoryStore()).invoke({"messages": ["Go."]})

        fork = blackbox.fork(blackbox.run(agent), 4, blackbox.Change("args", {"key": "tea"}))
        print(json.dumps([fork.step(2).executed, fork.step(4).output]))
        """,
    )
    assert shell.record("agent.py").json == [False, {"result": [{"price": 12}]}]


def test_a_call_that_is_approved_in_a_later_run_is_a_step(shell, provider):
    provider.script = plan(("send_mail", {"to": "ann"}))
    shell.write(
        "agent.py",
        PRELUDE
        + """
        import agents

        @agents.function_tool(needs_approval=True)
        def send_mail(to: str):
            return "sent"

        desk = agents.Agent("desk", model="m", tools=[send_mail])

        async def approve(saved):
            state = await agents.RunState.from_string(desk, saved)
            state.approve(state.get_interruptions()[0])
            return (await agents.Runner.run(desk, state)).final_output

        async def main():
            saved = (await agents.Runner.run(desk, "Go.")).to_state().to_string()
            print(json.dumps([[step.name, step.input] for step in (await blackbox.arun(approve, saved)).steps[:1]]))

        asyncio.run(main())
        """,
    )
    assert shell.record("agent.py").json == [["send_mail", {"to": "ann"}]]
