import re

import blackbox
from qa.config import ROOT

STOP_WORDS = {"the", "a", "how", "often", "much", "does", "my", "i", "should", "do", "is", "in"}


def tokens(text):
    return set(re.findall(r"[a-z0-9]+", text.lower())) - STOP_WORDS


@blackbox.tool(effect="read")
def search_documents(query):
    """Return the documents that share a word with the query, best first."""
    hits = []
    for path in sorted((ROOT / "docs").glob("*.md")):
        text = path.read_text()
        score = len(tokens(query) & tokens(text))
        if score > 0:
            hits.append({"source": path.name, "score": score, "text": text})
    return sorted(hits, key=lambda hit: hit["score"], reverse=True)
