import pytest

from support.provider import Say, history


@pytest.fixture
def parrot(provider):
    """A model that answers with everything that the user has said, so that an answer shows the history it was given."""

    def text_of(message):
        content = message["content"]
        return content if isinstance(content, str) else "".join(part["text"] for part in content)

    provider.script = lambda body: Say("|".join(text_of(one) for one in history(body) if one.get("role") == "user"))
    return provider


@pytest.fixture
def chat(client, parrot):
    def chat(messages):
        return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content

    return chat
