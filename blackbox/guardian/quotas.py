"""Budgets for an agent across its runs in a store, over a sliding time. A ledger's store has every host's runs."""

from __future__ import annotations

import sqlite3
import time

from blackbox.guardian.settings import Guardian

_DAY = 86_400.0


def used(connection: sqlite3.Connection, guardian: Guardian, agent: str, but: str = "") -> dict[str, float]:
    """By the name of each limit, without the run `but`. Forks and trials have budgets of their own."""
    since = time.time() - guardian.agents[agent].get("per_seconds", _DAY)
    row = connection.execute(
        "SELECT total(model_calls + tool_calls), total(input_tokens + output_tokens), total(cost), total(cost IS NULL) "
        "FROM runs WHERE name = ? AND started_at >= ? AND parent IS NULL AND NOT imported AND id != ?",
        (agent, since, but),
    ).fetchone()
    return dict(zip(("max_steps", "max_tokens", "max_cost", "unpriced"), row, strict=True))


def spent(guardian: Guardian, agent: str, *parts: dict[str, float]) -> str | None:
    """Why the agent may do no more, if so."""
    limits = guardian.agents[agent]
    totals = {
        name: sum(part.get(name, 0) for part in parts) for name in ("max_steps", "max_tokens", "max_cost", "unpriced")
    }
    if "max_cost" in limits and "max_tokens" not in limits and totals["unpriced"]:
        return f"`{agent}` has used a model with no price, so its budget in dollars cannot be kept"
    for name, limit in limits.items():
        if name in totals and totals[name] >= limit:
            return f"the runs of `{agent}` have together used {totals[name]:,g} of their {limit:,g} ({name})"
    return None
