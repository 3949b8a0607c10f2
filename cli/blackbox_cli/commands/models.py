import dataclasses
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click
import msgspec

from blackbox.config import Catalog, Model, load_catalog
from blackbox.runner import ModelError, consult
from blackbox_cli import output
from blackbox_cli.tables import print_table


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
      blackbox models --check gpt-6-luna ollama/llama3.2
    """
    catalog = load_catalog()
    look_up = catalog.ready if check and names else catalog.find
    models = [_describe_model(catalog, name, look_up(name)) for name in names or _listed_names(catalog)]
    if check:
        chosen = [model for model in models if model["has_key"]]
        if not names:
            chosen = [model for model in chosen if _is_worth_checking(catalog, model)]
        with ThreadPoolExecutor(8) as pool:
            answers = pool.map(lambda model: _send_test_message(catalog, model["id"]), chosen)
            for model, answer in zip(chosen, answers, strict=True):
                model.update(answer)
    if as_json:
        output.print_json(models)
    else:
        headers = ["model", "provider", "$ in / out", "role", "key", "check" if check else ""]
        print_table(headers, [_row(model) for model in models])
        if not catalog.roles:
            output.print_hint("No model has a role. To choose one, put in your models.yaml", "roles: {repair: MODEL}")
    if any(model.get("ok") is False for model in models):
        sys.exit(1)


def _listed_names(catalog: Catalog) -> list[str]:
    """Return the models that have a role, and then the others that have an address."""
    reachable = [name for name, model in catalog.models.items() if model.url]
    return list(dict.fromkeys([*catalog.roles.values(), *reachable]))


def _is_worth_checking(catalog: Catalog, model: dict[str, Any]) -> bool:
    # The shipped list has local servers that may well not be installed, and models that cannot chat.
    if "embed" in model["id"]:
        return False
    return bool(model["roles"] or model["key"] or model["id"] in catalog.own)


def _describe_model(catalog: Catalog, name: str, model: Model) -> dict[str, Any]:
    roles = [role for role, chosen in catalog.roles.items() if chosen == name]
    has_key = not model.key or bool(model.secret())
    priced = dataclasses.replace(model, price=model.price or catalog.price(model.id, model.url))
    fields: dict[str, Any] = msgspec.to_builtins(priced)
    return fields | {"id": name, "has_key": has_key, "roles": roles}


def _send_test_message(catalog: Catalog, name: str) -> dict[str, Any]:
    model = catalog.find(name)
    start = time.perf_counter()
    try:
        consult(catalog, model, [{"role": "user", "content": "Reply with the word: ready"}], None, timeout=60)
    except ModelError as error:
        return {"ok": False, "error": str(error)}
    return {"ok": True, "seconds": round(time.perf_counter() - start, 3)}


def _row(model: dict[str, Any]) -> list[output.Part]:
    price = "unknown"
    if model["price"]:
        price = f"{model['price']['input']:g} / {model['price']['output']:g}"
    answer = (model.get("error", ""), "red")
    if model.get("ok"):
        answer = (f"ok, {output.format_duration(model['seconds'])}", "green")
    return [model["id"], model["provider"] or model["url"], price, ", ".join(model["roles"]), _key_label(model), answer]


def _key_label(model: dict[str, Any]) -> output.Part:
    if not model["key"]:
        return "not needed"
    if model["has_key"]:
        return f"{model['key']} set", "green"
    return f"{model['key']} missing", "dim"
