"""Decides who is paged for an alert, and how urgently."""
