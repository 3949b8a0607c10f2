"""The desk that rebooks passengers whose flight was cancelled."""
