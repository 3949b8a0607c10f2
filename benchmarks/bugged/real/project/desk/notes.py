import json
from pathlib import Path

import blackbox

ROOT = Path(__file__).resolve().parents[1]


@blackbox.tool(effect="read")
def find_notes(question):
    notes = json.loads((ROOT / "notes.json").read_text())
    topics = [topic for topic in notes if topic in question.lower()]
    return [note for topic in topics for note in notes[topic]]
