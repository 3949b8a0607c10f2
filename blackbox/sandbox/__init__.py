"""Isolation by the operating system: bubblewrap, containers, and killing process trees."""
