"""The public functions. Each checks its arguments and delegates."""
