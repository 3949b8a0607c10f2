import os
from dataclasses import dataclass
from pathlib import Path

DATA = Path(__file__).resolve().parents[1] / "data"
WAREHOUSE_API = os.environ.get("SERVICE_URL", "http://localhost:8080")


@dataclass(frozen=True)
class Settings:
    model: str = "gpt-4.1"
    temperature: float = 0.2
    max_tokens: int = 500
    weeks_of_cover: int = 4
    site: str = "Rotterdam"


settings = Settings()
