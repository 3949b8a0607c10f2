import anthropic
import yaml

from hr import tools
from hr.render import render
from hr.settings import ROOT, SETTINGS


class LeaveDesk:
    def __init__(self):
        self.client = anthropic.Anthropic()
        template = (ROOT / "prompts" / "system.md").read_text()
        self.system = template.format(company=SETTINGS["company"]["name"])
        self.tools = yaml.safe_load((ROOT / "prompts" / "tools.yaml").read_text())

    def handle(self, sender, text):
        request = f"From: {sender}\nThis came in through the staff portal.\n\n{text}"
        messages = [{"role": "user", "content": request}]
        for _ in range(SETTINGS["limits"]["turns"]):
            response = self.client.messages.create(
                model=SETTINGS["model"]["name"],
                max_tokens=SETTINGS["model"]["max_tokens"],
                stop_sequences=SETTINGS["model"]["stop_sequences"],
                system=self.system,
                tools=self.tools,
                messages=messages,
            )
            uses = [block for block in response.content if block.type == "tool_use"]
            if not uses:
                return "".join(block.text for block in response.content)
            messages.append({"role": "assistant", "content": [block.to_dict() for block in response.content]})
            messages.append({"role": "user", "content": [self.use_tool(use) for use in uses]})
        return "Your request was passed to the people team."

    def use_tool(self, use):
        arguments = dict(use.input)
        result = getattr(tools, use.name)(**arguments)
        return {"type": "tool_result", "tool_use_id": use.id, "content": render(use.name, result)}
