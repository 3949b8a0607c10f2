from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Settings:
    airline: str = "Norwind"
    model: str = "gpt-4.1"
    temperature: float = 0.3
    reply_tokens: int = 500
    max_turns: int = 8
    results_kept: int = 6
    result_width: int = 3000
