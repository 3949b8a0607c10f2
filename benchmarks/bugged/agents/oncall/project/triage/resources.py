import json
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parent.parent
CONFIG = json.loads((ROOT / "config.json").read_text())
PROMPTS = yaml.safe_load((ROOT / "prompts.yaml").read_text())
SERVICES = ["checkout", "images", "login"]
