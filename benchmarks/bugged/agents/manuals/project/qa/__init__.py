"""Answers questions from the product manuals."""
