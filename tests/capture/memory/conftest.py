import pytest

from support.memory import repeat_the_user


@pytest.fixture
def parrot(provider):
    provider.script = repeat_the_user
    return provider


@pytest.fixture
def chat(client, parrot):
    def chat(messages=({"role": "system", "content": "Begin."},)):
        return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content

    return chat
