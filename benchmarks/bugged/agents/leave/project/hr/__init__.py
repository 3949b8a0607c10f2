"""Decides on requests for annual leave."""
