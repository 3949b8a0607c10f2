import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click

from blackbox.config.models import Catalog, Model, load_catalog
from blackbox.runner.llm import ModelError, consult
from blackbox_cli import output


@click.command("models")
@click.argument("names", nargs=-1, metavar="[MODEL]...")
@click.option("--check", is_flag=True, help="Send each model that has its key one short message.")
@output.json_option
def command(names: tuple[str, ...], check: bool, as_json: bool) -> None:
    """List the models in models.yaml, with their prices, their roles, and whether their key is set.

    With --check, exit 1 if one does not answer.

    \b
    Example:
      blackbox models
      blackbox models --check gpt-5-mini ollama/llama3.2
    """
    catalog = load_catalog()
    listed = names or dict.fromkeys([*catalog.roles.values(), *(name for name, m in catalog.models.items() if m.url)])
    rows = [_row(catalog, name, catalog.ready(name) if check and names else catalog.find(name)) for name in listed]
    if check:
        # The shipped list has local servers that may well not be installed, and models that cannot chat.
        asked = [
            row for row in rows if row["has_key"] and (names or row["roles"] or row["key"] or row["id"] in catalog.own)
        ]
        asked = [row for row in asked if names or "embed" not in row["id"]]
        with ThreadPoolExecutor(8) as pool:
            for row, answer in zip(asked, pool.map(lambda row: _call(catalog, row["id"]), asked), strict=True):
                row |= answer
    if as_json:
        output.emit(rows)
    else:
        output.table(["model", "provider", "$ in / out", "role", "key", "check" * check], [_cells(row) for row in rows])
        if not catalog.roles:
            output.hint("No model has a role. To choose one, put in your models.yaml", "roles: {repair: MODEL}")
    sys.exit(1 if any(row.get("ok") is False for row in rows) else 0)


def _row(catalog: Catalog, name: str, model: Model) -> dict[str, Any]:
    roles = [role for role, chosen in catalog.roles.items() if chosen == name]
    return vars(model) | {"id": name, "has_key": not model.key or bool(model.secret()), "roles": roles}


def _call(catalog: Catalog, name: str) -> dict[str, Any]:
    model, start = catalog.find(name), time.perf_counter()
    try:
        consult(catalog, model, [{"role": "user", "content": "Reply with the word: ready"}], None, timeout=60)
    except ModelError as error:
        return {"ok": False, "error": str(error)}
    return {"ok": True, "seconds": round(time.perf_counter() - start, 3)}


def _cells(row: dict[str, Any]) -> list[output.Part]:
    price = f"{row['price']['input']:g} / {row['price']['output']:g}" if row["price"] else "unknown"
    key: output.Part = (f"{row['key']} set", "green") if row["has_key"] else (f"{row['key']} missing", "dim")
    answer: output.Part = (
        (f"ok, {output.duration(row['seconds'])}", "green") if row.get("ok") else (row.get("error", ""), "red")
    )
    return [
        row["id"],
        row["provider"] or row["url"],
        price,
        ", ".join(row["roles"]),
        key if row["key"] else "not needed",
        answer,
    ]
