"""The tools that every framework's agent is given. Each says on the error stream that it has run."""

import sys

MODEL, TASK = "gpt-4o", "Note the price of tea."


def get_price(item: str) -> str:
    """Look up the price of an item.

    Args:
        item: Its name.
    """
    print("ran get_price", file=sys.stderr)
    return "12 dollars"


def append_note(text: str) -> str:
    """Append a note to the ledger.

    Args:
        text: The note.
    """
    print("ran append_note", file=sys.stderr)
    with open("notes.txt", "a") as notes:
        notes.write(text + "\n")
    return "note saved"
