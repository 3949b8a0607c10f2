import csv
from datetime import date, timedelta

from hr.settings import ROOT


def get_employee(username):
    with open(ROOT / "data" / "employees.csv", newline="") as file:
        for row in csv.DictReader(file):
            if row["username"] == username:
                return row
    return {"error": "unknown employee"}


def search_handbook(query):
    text = (ROOT / "data" / "handbook.md").read_text()
    sections = [section.strip() for section in text.split("## ") if section.strip()]
    words = query.lower().split()
    matching = [section for section in sections if any(word in section.lower() for word in words)]
    return sorted(matching, key=lambda section: -sum(word in section.lower() for word in words))


def calculate_working_days(first, last, holidays):
    start, end = date.fromisoformat(first), date.fromisoformat(last)
    days = [start + timedelta(days=offset) for offset in range((end - start).days + 1)]
    working = [day for day in days if day.weekday() < 5 and day.isoformat() not in holidays]
    return {"working_days": len(working)}
