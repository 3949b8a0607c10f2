import asyncio
import csv
import json
import os
from urllib.request import urlopen

from disruption.settings import ROOT


class Operations:
    """The airline's systems, as the model may use them."""

    def __init__(self) -> None:
        self.data = ROOT / "data"

    async def get_booking(self, locator: str) -> str:
        """Look up a booking, with the live status of its flight.

        Args:
            locator: The six characters of the booking reference.
        """
        bookings = json.loads((self.data / "bookings.json").read_text())
        if locator not in bookings:
            return json.dumps({"error": "There is no such booking."})
        booking = bookings[locator]
        party = booking.pop("adults") + booking.pop("children")
        status = await asyncio.to_thread(self._fetch_status, booking["flight"])
        return json.dumps({**booking, "party": party, "status": status})

    async def search_flights(self, origin: str, destination: str, after: str, seats: int) -> str:
        """List the flights with free seats on a route, earliest first.

        Args:
            origin: The code of the airport of departure.
            destination: The code of the airport of arrival.
            after: The earliest local time of departure, in ISO format.
            seats: How many seats are needed.
        """
        with (self.data / "timetable.csv").open(newline="") as file:
            route = [row for row in csv.DictReader(file) if (row["from"], row["to"]) == (origin, destination)]
        later = [row for row in route if row["departs"] >= after]
        available = [row for row in later if int(row["free"]) >= seats]
        available.sort(key=lambda row: row["departs"])
        return json.dumps([{key: row[key] for key in ("flight", "departs", "remarks")} for row in available])

    async def get_care_policy(self, airport: str) -> str:
        """Read what we provide to passengers who are stranded at an airport."""
        return (self.data / "care" / f"{airport.lower()}.md").read_text()

    def _fetch_status(self, flight: str) -> str:
        with urlopen(f"{os.environ['SERVICE_URL']}/status/{flight}", timeout=10) as response:
            return json.load(response)["status"]
