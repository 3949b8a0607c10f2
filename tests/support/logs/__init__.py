"""One made-up run, and a module for each format that writes it as that format's producer would.

Each module has `FILE`, the name of such a file; `records(story)`, a flat list of the rows, events, steps or spans that
the file is made of; and `save(records, story)`, the file's bytes. It may also set `ONE_TURN` if the format has no later
turns of the user, `ONE_CALL` if it has no parallel calls, and `NO_TOKENS` if it has no usage for each call, and have
`leaves_no_sign(record)` for a record whose deletion gives a file that the producer might just as well have written.
"""

import datetime as dt
import importlib
import json
import pkgutil
import random
from dataclasses import dataclass, field

MODEL = "gpt-5.4-mini"
SYSTEM = "You look after the build."
START = dt.datetime(2026, 3, 2, 9, 0, tzinfo=dt.UTC)
FORMATS = [module.name for module in pkgutil.iter_modules(__path__)]


@dataclass
class Call:
    id: str
    command: str
    result: str
    name: str = "bash"

    @property
    def arguments(self):
        return {"command": self.command}


@dataclass
class Turn:
    """A model call, with what the user said just before it, if anything."""

    number: int
    user: str | None
    text: str
    input_tokens: int
    output_tokens: int
    calls: list[Call] = field(default_factory=list)

    def at(self, seconds):
        """Return a moment within the turn, which has a minute to itself."""
        return START + dt.timedelta(minutes=self.number, seconds=seconds)


@dataclass
class Story:
    id: str
    turns: list[Turn]

    @property
    def calls(self):
        return [call for turn in self.turns for call in turn.calls]


def module(name):
    return importlib.import_module(f"{__name__}.{name}")


def story(seed, form=None):
    """Return a run of two rounds of calls and an answer for each thing that the user says, as far as `form` can."""
    chance = random.Random(seed)
    turns = []
    for question in range(1 if hasattr(form, "ONE_TURN") else 2):
        for position in range(3):
            number = len(turns)
            user = f"Why does build {seed}-{question} fail?" if position == 0 else None
            turn = Turn(number, user, f"Look {number}.", 100 + 20 * number, chance.randrange(5, 90))
            if position == 2:
                turn.text = f"Module {chance.randrange(100)} is at fault."
            else:
                width = 1 if hasattr(form, "ONE_CALL") else chance.randrange(1, 4)
                names = [f"{seed}_{number}_{n}" for n in range(width)]
                turn.calls = [Call(f"call_{name}", f"cat log_{name}", f"Log {name} is clean.") for name in names]
            turns.append(turn)
    return Story(f"5e55{seed:04x}-0000-4000-8000-000000000000", turns)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def write(form, story, folder, records=None):
    """Save the story, or these records of it, and return the path."""
    path = folder / form.FILE
    path.write_bytes(form.save(form.records(story) if records is None else records, story))
    return path
