"""An MCP server and an agent for it, in whichever major version of `mcp` is installed.

python mcp_shop.py serve TRANSPORT PORT
python mcp_shop.py ask TRANSPORT PORT
"""

import asyncio
import contextlib
import os
import sys
import urllib.request

import mcp
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

IS_VERSION_1 = not hasattr(mcp, "Client")


def make_server():
    if IS_VERSION_1:
        from mcp.server.fastmcp import FastMCP as Server
        from mcp.server.fastmcp.exceptions import ToolError
    else:
        from mcp.server.mcpserver import MCPServer as Server
        from mcp.server.mcpserver.exceptions import ToolError
    server = Server("shop", log_level="ERROR")

    @server.tool()
    def stock(item: str) -> str:
        urllib.request.urlopen(f"{os.environ['WITNESS']}/{item}").close()
        if item == "ice":
            raise ToolError("The ice has melted.")
        return f"3 of {item}"

    return server


def serve(transport, port):
    import uvicorn

    server = make_server()
    if transport == "stdio":
        server.run()
        return

    async def over_websocket(scope, receive, send):
        from mcp.server.websocket import websocket_server

        async with websocket_server(scope, receive, send) as streams:
            await server._mcp_server.run(*streams, server._mcp_server.create_initialization_options())

    apps = {"sse": server.sse_app, "http": server.streamable_http_app, "websocket": lambda: over_websocket}
    uvicorn.run(apps[transport](), host="127.0.0.1", port=port, log_level="critical")


@contextlib.asynccontextmanager
async def open_session(transport, port):
    if transport == "memory":
        if IS_VERSION_1:
            from mcp.shared.memory import create_connected_server_and_client_session as connect
        else:
            connect = mcp.Client
        async with connect(make_server()) as session:
            yield session
        return
    if transport == "stdio":
        arguments = [__file__, "serve", "stdio", "0"]
        opening = stdio_client(mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ)))
    elif transport == "sse":
        opening = sse_client(f"http://127.0.0.1:{port}/sse")
    elif transport == "http":
        opening = streamable_http_client(f"http://127.0.0.1:{port}/mcp")
    else:
        from mcp.client.websocket import websocket_client

        opening = websocket_client(f"ws://127.0.0.1:{port}/")
    async with opening as (read, write, *_), mcp.ClientSession(read, write) as session:
        await session.initialize()
        yield session


async def ask(session, item="tea"):
    result = await session.call_tool("stock", {"item": item})
    return "failed: " * result.model_dump(by_alias=True)["isError"] + result.content[0].text


async def main(transport, port):
    async with open_session(transport, port) as session:
        print(await ask(session))


if __name__ == "__main__":
    role, transport, port = sys.argv[1:]
    if role == "serve":
        serve(transport, int(port))
    else:
        asyncio.run(main(transport, int(port)))
