"""From spans or messages to the steps of a run: each real call once, with its tools' results and its user's turns."""
