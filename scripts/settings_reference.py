"""Write the names and defaults in the tables of docs/settings.md from the source. With --print, print the page instead.

The meanings are written in the page itself, and are kept. A new setting gets a row with an empty meaning, which fails a
test until someone fills it in.
"""

from __future__ import annotations

import dataclasses
import json
import re
import sys
from pathlib import Path

import msgspec

from blackbox import Guardian
from blackbox.cluster import broker
from blackbox.config import models, prices, retention, settings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
# By the heading of a section, the class that reads its settings.
SCHEMAS: dict[str, type] = {
    "`[source]`": settings.SourceSettings,
    "`[retention]`": retention.Retention,
    "`[guardian]`": Guardian,
    "`[evidence]`": settings._EvidenceTable,
    "`[kafka]`": broker._KafkaTable,
    "`models`": models._ModelEntry,
    "`providers`": models._ProviderEntry,
    "`price`": prices.Price,
}
HEADER = "| setting | default | meaning |\n|---|---|---|\n"


def defaults(schema: type) -> dict[str, str]:
    """Return each setting's default, as the file would spell it."""
    if dataclasses.is_dataclass(schema):
        values = {field.name: field.default for field in dataclasses.fields(schema)}
        if schema is retention.Retention:  # it keeps seconds, where the file wants a unit
            values["every"] = f"{values['every'] / 3600:g}h"
        return {name: spell(value) for name, value in values.items()}
    fields = msgspec.structs.fields(schema)
    return {field.name: "required" if field.required else spell(field.default) for field in fields}


def spell(default: object) -> str:
    from_a_factory = (dataclasses.MISSING, msgspec.NODEFAULT)  # each of those makes an empty table
    if default in (None, (), "", *from_a_factory):
        return "none"
    return f"`{json.dumps(default)}`"


def table(schema: type, old_table: str) -> str:
    meanings = dict(re.findall(r"^\| `(\w+)` \| .*? \| (.*) \|$", old_table, re.MULTILINE))
    rows = [f"| `{name}` | {default} | {meanings.get(name, '')} |\n" for name, default in defaults(schema).items()]
    return HEADER + "".join(rows)


def page() -> str:
    text = PAGE.read_text()
    for heading, schema in SCHEMAS.items():
        start = text.index(HEADER, text.index(f"### {heading}\n"))
        end = text.index("\n\n", start) + 1
        text = text[:start] + table(schema, text[start:end]) + text[end:]
    return text


if __name__ == "__main__":
    if "--print" in sys.argv:
        print(page(), end="")
    else:
        PAGE.write_text(page())
