"""Answers a hotel guest from the house notes."""
