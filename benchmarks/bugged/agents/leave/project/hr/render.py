"""Turns what the tools return into text for the model."""

import json

from hr.settings import SETTINGS

SHOWN_COLUMNS = ("username", "team", "balance", "carried_over", "remark", "error")


def render_employee(row):
    return json.dumps({column: row[column] for column in SHOWN_COLUMNS if column in row})


def render_sections(sections):
    best = sections[: SETTINGS["limits"]["sections"]]
    blocks = [f"<section>{section}</section>" for section in best]
    return "\n".join(blocks)


RENDERERS = {"get_employee": render_employee, "search_handbook": render_sections}


def render(tool_name, result):
    return RENDERERS.get(tool_name, json.dumps)(result)
