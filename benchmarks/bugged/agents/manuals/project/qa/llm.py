from jinja2 import Environment, FileSystemLoader
from openai import OpenAI

import blackbox
from qa.config import CONFIG, ROOT

client = blackbox.wrap(OpenAI())
templates = Environment(loader=FileSystemLoader(ROOT / "templates"), trim_blocks=True)


def render(name, **values):
    return templates.get_template(f"{name}.j2").render(brand=CONFIG["brand"], **values)


def complete(stage, text, **values):
    """Run one stage, with the template and the settings that bear its name."""
    response = client.responses.create(instructions=render(stage, **values), input=text, **CONFIG[stage])
    return response.output_text.strip()
