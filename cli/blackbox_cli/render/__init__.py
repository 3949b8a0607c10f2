"""Shows runs, proofs and reports in a terminal."""
