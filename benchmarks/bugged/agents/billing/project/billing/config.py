import os
from pathlib import Path

MODEL = "gpt-4.1"
TEMPERATURE = 0.4
MAX_TOKENS = 400
MAX_TURNS = 5
HISTORY_LIMIT = 40
RESULT_LIMIT = 4000

COMPANY = "Northwind Paper"
DATA = Path(__file__).parent.parent / "data"
TAX_SERVICE = os.environ.get("SERVICE_URL", "http://localhost:8080")
