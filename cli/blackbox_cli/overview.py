"""Every command with its summary, in the groups of the main help page, so that listing them imports none of them."""

COMMANDS = {
    "Start here": {
        "demo": "Watch a failing agent get debugged. Needs no key.",
        "record": "Run any command as it is, and record it.",
        "runs": "List recorded runs.",
        "show": "Read a run, or one of its steps.",
        "diagnose": "Find the line or the step that caused a failure, and prove it.",
        "fix": "Write the smallest patch for a failure, and verify it.",
        "verify": "Test whether your change fixes a failure, and breaks nothing.",
    },
    "Look closer": {
        "ui": "Look at runs, and debug them, in the browser.",
        "replay": "Run the agent again on its recording, with no live call.",
        "fork": "Change one step and run on from there.",
        "files": "List what a fork wrote to its private files, or keep it.",
        "prove": "Test whether changing one step makes a failed run pass.",
        "ask": "Ask about your runs, and get an answer that cites steps.",
        "diff": "Compare two runs or two steps.",
        "mark": "Mark a run as passed or failed, and say what a good output is.",
        "doctor": "See what a run did not capture, and how to fix that.",
        "effects": "See and correct what a re-run may do with each tool.",
        "models": "See the models that Blackbox knows, their keys and their roles.",
    },
    "Keep it fixed": {
        "ci": "Pin runs in git, and check today's code against them.",
        "crash-test": "Inject faults into a passing run, and grade the agent.",
        "similar": "List the failures that look like one.",
        "patterns": "Group all failures by kind.",
        "train": "Train the ranking of suspect steps on your proven causes.",
        "fleet": "Try one fix on many runs before it ships.",
    },
    "Supervise": {
        "guardian": "Watch live runs, read incidents, and approve or deny.",
        "resume": "Continue a crashed or stopped run, repeating no call.",
        "graph": "Draw runs with their files, hosts and alerts.",
    },
    "Keep evidence": {
        "init": "Set a repository up for claims, edits and a coding assistant.",
        "claim": "State results with evidence, and see which are stale.",
        "edits": "List edits and the claims they affect, or say why you made them.",
        "decide": "Ask a person a question, or answer one.",
    },
    "Bring runs in, and send them out": {
        "import": "Import traces, agents' logs, or a bundle.",
        "receive": "Receive OpenTelemetry traces over HTTP, as a collector does.",
        "export": "Write runs to one portable file, a web page, or OTel spans.",
        "mcp": "Let a coding assistant debug runs, over MCP.",
    },
    "Across machines": {
        "ship": "Send this store's runs to Kafka.",
        "ledger": "Collect every host's runs from Kafka.",
    },
    "Look after the store": {
        "rm": "Erase runs, a session or a user.",
        "gc": "Apply retention, and shrink the store.",
        "fsck": "Verify the store, or salvage it.",
    },
}
