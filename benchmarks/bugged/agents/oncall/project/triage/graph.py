from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from triage.resources import CONFIG, PROMPTS, SERVICES
from triage.tools import TOOLS

MAX_TOOL_OUTPUT = 3000
PAGER_LENGTH = 480

identifier = ChatOpenAI(**CONFIG["identify"])
investigator = ChatOpenAI(**CONFIG["investigate"]).bind_tools(TOOLS)


class State(MessagesState):
    alert: str


def identify(state):
    system = PROMPTS["identify"].format(services=", ".join(SERVICES))
    reply = identifier.invoke([SystemMessage(system), HumanMessage(state["alert"])])
    service = reply.content.strip().lower()
    return {"messages": [HumanMessage(PROMPTS["alert"].format(service=service, text=state["alert"]))]}


def shorten(message):
    if isinstance(message, ToolMessage):
        return message.model_copy(update={"content": message.content[:MAX_TOOL_OUTPUT]})
    return message


def investigate(state):
    system = SystemMessage(PROMPTS["investigate"].format(company=CONFIG["company"]))
    history = [shorten(message) for message in state["messages"]]
    return {"messages": [investigator.invoke([system, *history])]}


builder = StateGraph(State)
builder.add_node("identify", identify)
builder.add_node("investigate", investigate)
builder.add_node("tools", ToolNode(TOOLS))
builder.add_edge(START, "identify")
builder.add_edge("identify", "investigate")
builder.add_conditional_edges("investigate", tools_condition, {"tools": "tools", END: END})
builder.add_edge("tools", "investigate")
graph = builder.compile()


def triage(alert):
    final = graph.invoke({"alert": alert, "messages": []}, {"recursion_limit": 9})
    note = final["messages"][-1].content
    return note[:PAGER_LENGTH]
