import asyncio
import json
import sys
from pathlib import Path

from forecast import MODEL, QUESTION
from mcp import ClientSession, StdioServerParameters, stdio_client
from openai import AsyncOpenAI

SERVER = StdioServerParameters(command=sys.executable, args=[str(Path(__file__).with_name("weather_server.py"))])


async def main() -> None:
    client, messages = AsyncOpenAI(), [{"role": "user", "content": QUESTION}]
    async with stdio_client(SERVER) as streams, ClientSession(*streams) as session:
        await session.initialize()
        tools = [
            {"type": "function", "function": {"name": tool.name, "parameters": tool.input_schema}}
            for tool in (await session.list_tools()).tools
        ]
        while True:
            reply = await client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
            said = reply.choices[0].message
            if not said.tool_calls:
                return print(said.content)
            calls = (session.call_tool(c.function.name, json.loads(c.function.arguments)) for c in said.tool_calls)
            messages.append(said.model_dump(exclude_none=True))
            for call, result in zip(said.tool_calls, await asyncio.gather(*calls), strict=True):
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result.content[0].text})


asyncio.run(main())
