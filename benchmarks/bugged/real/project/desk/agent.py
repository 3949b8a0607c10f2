from openai import OpenAI

import blackbox
from desk import settings
from desk.notes import ROOT, find_notes

client = blackbox.wrap(OpenAI())
SYSTEM = (ROOT / "prompts" / "system.md").read_text()
QUESTION = "Notes: {notes}\nQuestion: {question}"


def answer(question):
    found = find_notes(question)
    chosen = found[: settings.NOTES_PER_QUESTION]
    notes = " ".join(note[: settings.NOTE_LENGTH] for note in chosen)
    prompt = QUESTION.format(notes=notes, question=question)
    completion = client.chat.completions.create(
        model=settings.MODEL,
        messages=[{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}],
        temperature=settings.TEMPERATURE,
        max_tokens=settings.MAX_TOKENS,
    )
    reply = completion.choices[0].message.content
    return reply.strip()
