"""The kinds of hold, divergence and note. Code branches on these, and never on the words that a user reads."""

from __future__ import annotations

from enum import StrEnum


class HoldReason(StrEnum):
    """Why a call got no answer."""

    MOVES_MONEY = "moves_money"
    WRITES = "writes"
    # The guardian held a call of this tool when the run was recorded.
    CONTAINED = "contained"
    MISSING_SECRET = "missing_secret"
    # A write tool that was let into the private workspace tried to do more than edit it.
    LEFT_WORKSPACE = "left_workspace"
    # A tool that was only guessed to read tried more than a GET.
    MORE_THAN_A_READ = "more_than_a_read"
    # The provider would run a tool of its own that can act, or one that moves money.
    HOSTED_TOOL = "hosted_tool"
    HOSTED_PAYMENT = "hosted_payment"
    # Only its name says that a remote tool reads.
    GUESSED_READ = "guessed_read"

    # The call cannot be made for real, whatever its effect.
    NO_CODE = "no_code"
    NOBODY_TO_ANSWER = "nobody_to_answer"
    SAID_BY_A_PERSON = "said_by_a_person"
    NOT_CAPTURED = "not_captured"
    # The agent does the tool's work in its own lines, with no function to step into.
    NO_FUNCTION = "no_function"
    # It writes, and reads something beside its arguments that is no longer as it was for the recorded step.
    OTHER_INPUTS = "other_inputs"
    # It reads state that a served tool would have built.
    STATE_NOT_BUILT = "state_not_built"
    # What has to come before it could not be had: a stored conversation's items, or a session at an MCP server.
    NO_HISTORY = "no_history"
    NO_HANDSHAKE = "no_handshake"
    # It needs a cookie or a token that a served request gave, and that request cannot be made again.
    SIGNED_OUT = "signed_out"
    # Its MCP session was opened before the re-run, which cut its connection.
    SESSION_CUT = "session_cut"

    # The recorded step is of no use, and a replay may not execute the call instead.
    HELD_WHEN_RECORDED = "held_when_recorded"
    NEVER_FINISHED = "never_finished"
    UNREPLAYABLE = "unreplayable"
    CROSSED_A_WRITE = "crossed_a_write"


class DivergenceKind(StrEnum):
    """How a re-run stopped following its recording."""

    UNKNOWN_CALL = "unknown_call"
    MISSING_CALL = "missing_call"
    CANNOT_SERVE = "cannot_serve"
    OTHER_RESULT = "other_result"
    OTHER_OUTPUT = "other_output"
    # The agent waits for, or reads, more of a call than it did when recorded.
    WANTS_MORE = "wants_more"
    REACHED_OUTSIDE = "reached_outside"
    RECORDING_ENDS = "recording_ends"


class NoteKind(StrEnum):
    """The notes that code acts on. A note that is only for a reader has no kind."""

    CHECK_RAISED = "check_raised"
    CHECK_LOST = "check_lost"
    CHECK_COMPLAINED = "check_complained"
    # Its text is the path and the number of the line at which a watched value stopped being whole.
    WATCHED_LINE = "watched_line"


class UnseenKind(StrEnum):
    """What an agent did that no step covers."""

    CONNECTION = "connection"
    SUBPROCESS = "subprocess"
    # A step's subprocess wrote straight to the terminal.
    OUTPUT = "output"
    # A framework is loaded in a version that its adapter does not know.
    FRAMEWORK = "framework"
    # A hook did not fit its library, so calls went by unrecorded. Such a run is incomplete.
    HOOK = "hook"
    # Part of what it read from its memory was not kept.
    MEMORY = "memory"
    # A served tool's code is no longer the code that was recorded.
    CHANGED = "changed"
