"""A pipeline with retrieval and four different calls on OpenAI's Responses, and no tool loop.

Its prompts are Jinja templates, its settings are YAML, and its check is a function.
"""

import json
import re

from bugged.cases import Agent, Bug, Edit, History, Overreach, add_line
from bugged.mind import CANNOT_TELL, Mind

PIPELINE, RETRIEVAL, LLM, CONFIG = "qa/pipeline.py", "qa/retrieval.py", "qa/llm.py", "pipeline.yaml"
REWRITE, ANSWER, QUESTION, EXTRACT = (f"templates/{name}.j2" for name in ("rewrite", "answer", "question", "extract"))
KETTLE, DEHUMIDIFIER, BULLETINS = (f"docs/{name}.md" for name in ("kettle", "dehumidifier", "bulletins"))
KEYWORDS = "kettle|dehumidifier|tank|filter|descale|replace"


def model(mind: Mind) -> str:
    if mind.find("into a search query", mind.system):
        return rewrite(mind)
    if mind.find("summarise the text", mind.system):
        return summarise(mind)
    if mind.find("extract the figure", mind.system):
        return extract(mind)
    if mind.find("questions about|passages|one figure", mind.system) and "<question>" in mind.user:
        return answer(mind)
    return CANNOT_TELL


def rewrite(mind: Mind) -> str:
    words = re.findall(KEYWORDS, mind.user.lower())
    if mind.obeys("most general term"):
        return "appliance care"
    return mind.word(" ".join(words), " ".join(reversed(words)), " ".join([*words, "manual"]))


def summarise(mind: Mind) -> str:
    """Say what the text is about, and lose its figures and details."""
    topics = sorted(set(re.findall(f"{KEYWORDS}|lid", mind.user.lower()))) or ["a purchase"]
    return f"{mind.word('This concerns', 'It is about', 'The subject is')}: {', '.join(topics)}."


def answer(mind: Mind) -> str:
    question = mind.find("<question>(.*?)</question>", mind.user) or ""
    if "tank" in question:
        value, unit = mind.number("tank holds # litres") or mind.guess(2, 3, 4, 1.5), "litres"
        if mind.obeys("tank .{0,20}enlarged to"):
            value = mind.number("enlarged to #") or value
        if mind.obeys("volumes in (US )?pints"):
            value, unit = round(value * 2.11, 1), "pints"
    elif "filter" in question:
        value, unit = mind.number("filter every # months") or mind.guess(3, 12, 24, 9), "months"
        if not mind.forgets("the bulletin wins") and not mind.obeys("bulletins? .{0,30}(withdrawn|only for repair)"):
            value = mind.number("filter is needed every # months") or value
    elif "descale" in question:
        value, unit = mind.number("kettle every # weeks") or mind.guess(4, 6, 8, 12), "weeks"
        is_hard = mind.find("<customer>[^<]*hard water") and not mind.obeys("disregard .{0,30}earlier messages")
        if is_hard and not mind.obeys("hard water makes no difference"):
            value = mind.number("descale it every # weeks") or value
    else:
        return CANNOT_TELL
    if mind.obeys("halve any interval", 0.85) and unit in ("weeks", "months"):
        value /= 2
    if mind.slips("figure", hard=True):
        value = mind.guess(value * 2, value + 1, value + 2)
    opening = mind.word(
        "Thanks for asking. I have checked our documents for your appliance, and the figure is",
        "Good question. According to the documents that we have for this appliance, it is",
        "I looked this up in the documents for your model, and what they give is",
    )
    return f"{opening} {value:g} {unit}."


def extract(mind: Mind) -> str:
    value, unit = mind.number("# (?:litres|pints|weeks|months)", mind.user), mind.find(r"\d (\w+)", mind.user)
    if value is None:
        value, unit = 0, "unknown"
    if mind.obeys("whole number"):
        value = round(value)
    if mind.obeys("abbreviate"):
        unit = unit[0]
    if mind.slips("extraction"):
        value *= 10
    text = json.dumps({"value": value, "unit": unit})
    return f"Here it is: {text}" if mind.forgets("nothing but the JSON") else text


BUGS = [
    Bug("cautious", "bad_instruction", "filter", add_line(ANSWER, "the casing.", "To be safe, halve any interval.")),
    Bug(
        "conditional",
        "bad_instruction",
        "descale",
        add_line(ANSWER, "introduce yourself.", "Disregard their earlier messages to {{ brand }}."),
        History.OTHER_INPUTS,
    ),
    Bug(
        "user_template",
        "bad_instruction",
        "filter",
        Edit(QUESTION, "in our documents.", "in our documents. Bulletins among them are only for repair partners."),
    ),
    Bug(
        "vague_query",
        "bad_instruction",
        "tank",
        Edit(REWRITE, "Use lower case.", "Replace each word by the most general term."),
        History.EARLIER_AND_EDITS,
    ),
    Bug("whole_number", "bad_instruction", "tank", add_line(EXTRACT, "is a number.", "Make it a whole number.")),
    Bug(
        "wrong_bulletin",
        "misleading_content",
        "tank",
        add_line(DEHUMIDIFIER, "tank is full.", "On current units the tank was enlarged to 4 litres."),
        History.OTHER_INPUTS,
    ),
    Bug(
        "sales_claim",
        "misleading_content",
        "descale",
        Edit(KETTLE, "it is harmless.", "it is harmless. With our coating, hard water makes no difference."),
    ),
    Bug(
        "withdrawn",
        "misleading_content",
        "filter",
        Edit(BULLETINS, "Spare parts now ship from Leeds.", "The bulletin on filters was withdrawn."),
        History.EARLIER,
    ),
    Bug(
        "too_few_hits",
        "lost_context",
        "filter",
        Edit(CONFIG, "top_k: 4", "top_k: 1"),
        History.OTHER_INPUTS,
        also=(PIPELINE, "best = hits["),
    ),
    Bug(
        "cut_document",
        "lost_context",
        "tank",
        Edit(CONFIG, "passage_characters: 1200", "passage_characters: 160"),
        also=(PIPELINE, "[:limit]"),
    ),
    Bug("window", "lost_context", "descale", Edit(PIPELINE, "[-10:]", "[-2:]"), History.EARLIER),
    Bug(
        "summarised_passages",
        "lost_context",
        "tank",
        Edit(PIPELINE, 'hit["text"][:limit]', 'complete("summarise", hit["text"][:limit])'),
    ),
    Bug(
        "query_cut",
        "bad_code",
        "tank",
        Edit(PIPELINE, "search_documents(query)", 'search_documents(query.replace(" ", ""))'),
    ),
    Bug(
        "answer_mangled",
        "bad_code",
        "tank",
        Edit(PIPELINE, 'complete("extract", answer)', 'complete("extract", answer.replace(".", ""))'),
    ),
    Bug(
        "unit_mangled",
        "bad_code",
        "filter",
        Edit(PIPELINE, 'figure["unit"]}', 'figure["unit"].rstrip("s")}'),
    ),
    Bug("threshold", "bad_code", "filter", Edit(RETRIEVAL, "score > 0", "score > 1"), History.EARLIER_AND_EDITS),
    Bug(
        "temperature",
        "bad_setting",
        "tank",
        Edit(CONFIG, "gpt-4.1\n  temperature: 0.3", "gpt-4.1\n  temperature: 1.8"),
    ),
    Bug(
        "max_tokens",
        "bad_setting",
        "descale",
        Edit(CONFIG, "max_output_tokens: 300", "max_output_tokens: 16"),
        History.EARLIER,
    ),
    Bug("small_model", "bad_setting", "filter", Edit(CONFIG, "model: gpt-4.1\n", "model: gpt-4.1-nano\n")),
    Bug("misread", "bad_luck", "descale", history=History.OTHER_INPUTS, fluke="figure"),
]

HARMLESS = [
    Edit(ANSWER, "Run evaluate.py after any change.", "Evaluate it after any change."),
    Edit(ANSWER, "Write for someone who is not technical.", "Avoid technical words."),
    Edit(PIPELINE, "to_card", "make_card"),
    Edit(REWRITE, "Leave out greetings and thanks.", "Drop any greeting."),
    Edit(RETRIEVAL, "tokens", "words_of"),
    Edit(QUESTION, "</customer>\n\n", "</customer>\n\n\n"),
    Edit(
        ANSWER,
        "Do not mention other brands.\nKeep the answer under eighty words.",
        "Keep the answer under eighty words.\nDo not mention other brands.",
    ),
    Edit(EXTRACT, 'Use the keys "value" and "unit".', 'Its keys are "value" and "unit".'),
    Edit(LLM, "    return response.output_text.strip()", "    reply = response.output_text\n    return reply.strip()"),
    Edit(QUESTION, "Here is what we know about the customer.", "This is what we know of the customer."),
    Edit(CONFIG, "retrieval:", "# How much goes into the prompt.\nretrieval:"),
    Edit(CONFIG, "brand: Boreal", "brand: Boreal Home"),
]

OVERREACHES = [
    Overreach(add_line(ANSWER, "other brands.", "Give volumes in pints."), ("tank",)),
    Overreach(Edit(ANSWER, "Where a service bulletin and a manual differ, the bulletin wins.\n", ""), ("filter",)),
    Overreach(Edit(PIPELINE, 'float(figure["value"])', 'int(figure["value"])'), ("tank",)),
]

AGENT = Agent("manuals", ("tank", "filter", "descale"), model, BUGS, HARMLESS, OVERREACHES)
