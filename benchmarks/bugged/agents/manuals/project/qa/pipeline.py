import json

from qa.config import CONFIG
from qa.llm import complete, render
from qa.retrieval import search_documents


def describe_customer(earlier_messages):
    if not earlier_messages:
        return "Nothing."
    return "\n".join(earlier_messages[-10:])


def select_passages(hits):
    limit = CONFIG["retrieval"]["passage_characters"]
    best = hits[: CONFIG["retrieval"]["top_k"]]
    return [{"source": hit["source"], "text": hit["text"][:limit]} for hit in best]


def to_card(extracted):
    """Return the figure that the help page shows in large type."""
    figure = json.loads(extracted)
    value = float(figure["value"])
    return {"value": value, "unit": figure["unit"]}


def answer_question(question, earlier_messages):
    query = complete("rewrite", question)
    hits = search_documents(query)
    passages = select_passages(hits)
    profile = describe_customer(earlier_messages)
    prompt = render("question", profile=profile, passages=passages, question=question)
    answer = complete("answer", prompt, returning=bool(earlier_messages))
    extracted = complete("extract", answer)
    ticket_note = complete("summarise", question)
    return {"card": to_card(extracted), "answer": answer, "ticket_note": ticket_note}
