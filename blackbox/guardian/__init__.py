"""Supervising live runs. A model may advise; only the fixed policy acts."""
