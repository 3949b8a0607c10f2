"""The scripted repair model. It sees only what it is sent, and spots what a reader could without knowing the answer.

One time in twenty it "corrects" something that was right.
"""

from __future__ import annotations

import json
import random
import re
import statistics

_NUMBER = re.compile(r"(?<![\w-])\d+(?:\.\d+)?(?![\w-])")


def answer(asked: dict, luck: random.Random) -> dict:
    steps = asked["run"]["steps"]
    if "examine" not in asked:
        doubted = [step for step in steps if _corrected(step, steps)] or [luck.choice(steps)]
        return {"suspects": [{"step": step["step"], "why": "it looks off"} for step in doubted[:3]]}
    step = steps[asked["examine"] - 1]
    output = _corrected(step, steps)
    if output is None and luck.random() < 0.05:
        output = json.loads(_NUMBER.sub(lambda m: f"{float(m.group()) + 1:g}", json.dumps(step["output"]), count=1))
    return {"wrong": True, "why": "it does not add up", "output": output} if output else {"wrong": False}


def _corrected(step: dict, steps: list[dict]) -> dict | None:
    output = step["output"]
    if not isinstance(output, dict) or "result" not in output:
        return None
    result = output["result"]
    if isinstance(result, dict) and result.keys() >= {"units", "unit_price", "total"}:
        total = result["units"] * result["unit_price"]
        return {"result": result | {"total": total}} if total != result["total"] else None
    # A round figure that dwarfs all others is probably in cents or grams.
    text = json.dumps(result)
    others = [
        float(n)
        for other in steps
        if other["step"] < step["step"] or other["name"] == step["name"]
        for n in _NUMBER.findall(json.dumps(other["output"]))
    ]
    largest = max(map(float, _NUMBER.findall(text)), default=0)
    if largest >= 1000 and largest % 100 == 0 and largest >= 10 * statistics.median_low(others):
        return {"result": json.loads(text.replace(f"{largest:.0f}", f"{largest / 100:.0f}", 1))}
    return None
