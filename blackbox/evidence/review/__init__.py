"""A review of a change, with no model, for edits that make a check easier instead of the work better."""
