"""Requests to a web service as runs: how a request and its response are stored, and how the app is found again."""
