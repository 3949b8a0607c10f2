"""Answers customers' questions about their invoices."""
