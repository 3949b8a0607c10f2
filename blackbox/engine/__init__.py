"""The one decision: serve, substitute, execute or hold. Record, replay and fork are policies over it."""
