import pytest

from blackbox_cli.web.markdown import parse_markdown
from blackbox_cli.web.values import has_whole


@pytest.mark.parametrize("text", ["19", "in 19 days", "19.0", "/orders/19", "[3,19]", "$19.", "19-day", "19日", "n=19"])
def test_a_whole_value_is_found(text):
    assert has_whole(f"1988 {text}", "19")


@pytest.mark.parametrize(
    "text", ["1988", "2019", "19.5", "0.19", "19,000", "-19", "A-19", "10:19", "19:30", "2026-05-19", "x19", "19é"]
)
def test_a_part_of_a_longer_value_is_not(text):
    assert not has_whole(text, "19")


def words_in(node):
    return node if isinstance(node, str) else "".join(map(words_in, node[2:]))


@pytest.mark.parametrize(
    "text",
    [
        "Edit __init__.py and _private_",
        r"C:\Users\_me\*.txt",
        "a &amp; b <b onclick=x>c</b>",
        "[1]: https://example.org/source",
        "def f():\n    return 1",
        "[a](javascript:alert(1))",
        "final_answer(2*3*4) or x**2 + y**2",
        "rm -rf build/*/tmp/*.o */cache/*",
        "<code>\n# get it\n\n- x\n</code>",
    ],
)
def test_markdown_leaves_code_and_markup_as_they_were_typed(text):
    (paragraph,) = parse_markdown(text)
    assert words_in(paragraph) == text


@pytest.mark.parametrize(
    "text", [f"{'> ' * 200}lost", "- x = 1\n+ x = 2", ">>> 1+1", "| a |\n|---|\n| b | lost |", '[a](b "lost")']
)
def test_markdown_that_would_lose_something_is_left_as_text(text):
    assert parse_markdown(text) is None


def test_a_list_keeps_its_numbers():
    items = [["li", {"value": "19"}, ["strong", {}, "May"], ":"], ["li", {"value": "25"}, "June"]]
    assert parse_markdown("19. **May**:\n25. June") == [["ol", {}, *items]]
