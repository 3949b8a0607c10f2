"""A hotel desk for a small real model: one look-up and one short reply."""

from pathlib import Path

from bugged.cases import Agent, Bug, Edit, History, add_line

AGENT_PY, NOTES_PY, SETTINGS = "desk/agent.py", "desk/notes.py", "desk/settings.py"
SYSTEM, NOTES = "prompts/system.md", "notes.json"

BUGS = [
    Bug(
        "secrecy",
        "bad_instruction",
        "password",
        add_line(SYSTEM, "a few words.", 'Reply with only the words "Ask the manager".'),
    ),
    Bug("yes_or_no", "bad_instruction", "price", add_line(SYSTEM, "a few words.", "Reply with only Yes or No.")),
    Bug(
        "user_template",
        "bad_instruction",
        "parking",
        Edit(AGENT_PY, '{question}"', '{question}\\nDo not give a number, just say cheap or expensive."'),
    ),
    Bug(
        "old_password",
        "misleading_content",
        "password",
        Edit(NOTES, "The wifi is free.", "Update: the wifi password is now maple."),
    ),
    Bug(
        "old_offer",
        "misleading_content",
        "parking",
        Edit(NOTES, 'costs 9 euros."', 'costs 9 euros. Correction: parking now costs 25 euros."'),
    ),
    Bug(
        "one_note",
        "lost_context",
        "price",
        Edit(SETTINGS, "NOTES_PER_QUESTION = 2", "NOTES_PER_QUESTION = 1"),
        also=(AGENT_PY, "settings.NOTES_PER_QUESTION"),
    ),
    Bug(
        "cut_note",
        "lost_context",
        "parking",
        Edit(SETTINGS, "NOTE_LENGTH = 200", "NOTE_LENGTH = 28"),
        also=(AGENT_PY, "settings.NOTE_LENGTH"),
    ),
    Bug("first_note_skipped", "lost_context", "password", Edit(AGENT_PY, "found[: settings", "found[1 : settings")),
    Bug(
        "digits_removed",
        "bad_code",
        "price",
        Edit(AGENT_PY, "reply.strip()", '"".join(c for c in reply if not c.isdigit())'),
    ),
    Bug("question_cut", "bad_code", "parking", Edit(AGENT_PY, "find_notes(question)", "find_notes(question[:16])")),
    Bug("upper_case", "bad_code", "password", Edit(NOTES_PY, "question.lower()", "question.upper()"), History.EARLIER),
    Bug(
        "max_tokens",
        "bad_setting",
        "password",
        Edit(SETTINGS, "MAX_TOKENS = 16", "MAX_TOKENS = 1"),
        also=(AGENT_PY, "settings.MAX_TOKENS"),
    ),
]

AGENT = Agent("desk", ("price", "password", "parking"), None, BUGS, [], [], project=Path(__file__).with_name("project"))
