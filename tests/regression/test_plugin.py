import pytest

TESTS = """
    import asyncio
    import os

    import blackbox
    import pytest
    from openai import AsyncOpenAI, OpenAI

    client = OpenAI()


    @blackbox.tool
    def send_note(path):
        open("notes.txt", "a").write("x")
        return f"sent {path}"


    @pytest.mark.blackbox
    @pytest.mark.parametrize("word", ["a/b", "A:b"])
    def test_sync(word, tmp_path):
        asked = [{"role": "user", "content": word + os.environ.get("EDIT", "") + send_note(str(tmp_path))}]
        try:
            said = client.chat.completions.create(model="m", messages=asked).choices[0].message.content
        except Exception:
            return
        assert said == f"echo: {word}sent {tmp_path}"


    @pytest.mark.blackbox
    @pytest.mark.asyncio
    async def test_async():
        create = AsyncOpenAI().chat.completions.create
        both = [create(model="m", messages=[{"role": "user", "content": word}], stream=True) for word in "xy"]
        for word, stream in zip("xy", await asyncio.gather(*both)):
            pieces = [chunk.choices[0].delta.content or "" async for chunk in stream if chunk.choices]
            assert "".join(pieces) == f"echo: {word}"
"""
PYTEST = ("-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "blackbox", "-p", "asyncio", "-p", "xdist")


@pytest.mark.slow
def test_a_marked_test_is_recorded_once_and_replayed_after(shell, provider, project):
    shell.write("test_bot.py", TESTS)
    ran = shell.python(*PYTEST, env=shell.keys | {"CI": "true"})
    assert "3 failed" in ran.out and "has no recording" in ran.out and not provider.requests
    ran = shell.python(*PYTEST, env=shell.keys | {"CI": ""})
    assert "3 passed" in ran.out, ran.out
    assert len(list(project.glob("recordings/test_bot/*.json"))) == 3 and not (project / ".blackbox").exists()
    ran = shell.python(*PYTEST, "-n", "2", env={"CI": "true"})
    assert "3 passed" in ran.out, ran.out
    ran = shell.python(*PYTEST, env={"CI": "true", "EDIT": "!"})
    assert "2 failed, 1 passed" in ran.out and "a/b!" in ran.out and "--blackbox=record" in ran.out
    assert (len(provider.requests), (project / "notes.txt").read_text()) == (4, "xx")


def test_a_project_with_no_marked_test_loads_only_the_hooks(shell):
    shell.write(
        "test_other.py",
        """
        import sys

        def test_it():
            loaded = [name for name in sys.modules if name.startswith("blackbox")]
            hooks = ["blackbox", "blackbox.exports", "blackbox.regression", "blackbox.regression.plugin"]
            assert sorted(loaded) == hooks
        """,
    )
    assert "1 passed" in shell.python(*PYTEST).out
