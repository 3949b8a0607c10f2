"""The Responses API over a WebSocket, through OpenAI's SDK."""

import asyncio
import json
import threading

import openai
import pytest
from websockets.sync.client import connect
from websockets.sync.server import serve

import blackbox

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def instrumented():
    blackbox.instrument()
    yield
    blackbox.uninstall_patches()


@pytest.fixture
def server():
    def answer(socket):
        server.opened.append(socket.request.headers.get("authorization"))
        for message in socket:
            server.asked.append(asked := json.loads(message))
            text = f"{asked['model']}: {asked['input']}"
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
            usage = {"input_tokens": 10, "output_tokens": 5}
            response = {"id": f"resp_{len(server.asked)}", "output": [item], "usage": usage}
            socket.send(json.dumps({"type": "response.output_text.delta", "delta": text}))
            socket.send(json.dumps({"type": "response.completed", "response": response}))

    with serve(answer, "127.0.0.1", 0) as server:
        server.opened, server.asked, server.url = [], [], f"ws://127.0.0.1:{server.socket.getsockname()[1]}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server


def twice(url):
    with openai.OpenAI(api_key="test", websocket_base_url=url).responses.connect() as connection:
        said = "Hi"
        for _ in range(2):
            connection.response.create(model="gpt-4o", input=said)
            said = next(event for event in connection if event.type == "response.completed").response.output_text
        return said


async def twice_async(url):
    async with openai.AsyncOpenAI(api_key="test", websocket_base_url=url).responses.connect() as connection:
        said = "Hi"
        for _ in range(2):
            await connection.response.create(model="gpt-4o", input=said)
            while (event := await connection.recv()).type != "response.completed":
                pass
            said = event.response.output_text
        return said


@pytest.mark.parametrize("talk", [twice, lambda url: asyncio.run(twice_async(url))], ids=["sync", "async"])
def test_each_response_is_a_step_and_a_fork_connects_only_for_a_new_one(server, talk):
    trace = blackbox.run(lambda: talk(server.url))
    assert [(step.kind, step.input_tokens) for step in trace.steps] == [("model", 10)] * 2 and not trace.unseen
    assert blackbox.replay(trace).output == "gpt-4o: gpt-4o: Hi" and len(server.opened) == 1
    assert blackbox.fork(trace, 1, blackbox.Change(kind="output", value={"text": "Bye"})).output == "gpt-4o: Bye"
    assert blackbox.fork(trace, 2, blackbox.Change(kind="model", value="o3")).output == "o3: gpt-4o: Hi"
    assert server.opened == ["Bearer test"] * 3
    assert server.asked[-1] == {"type": "response.create", "model": "o3", "input": "gpt-4o: Hi"}


def test_another_websocket_is_refused_by_its_address(server):
    def agent():
        with connect(f"{server.url}/feed") as socket:
            socket.send('{"model": "a", "input": "b"}')
            return socket.recv()

    trace = blackbox.run(agent)
    (place,) = trace.unseen["connection"]
    with pytest.raises(blackbox.Divergence, match=f"connect to {place}"):
        blackbox.replay(trace)
    assert len(server.opened) == 1
