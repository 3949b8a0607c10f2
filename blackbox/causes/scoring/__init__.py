"""The trained ranker and step checker: the evidence that they read, their weights, and how those are fitted."""
