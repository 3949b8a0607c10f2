"""From a value to a line: following a replay's statements to the one where a value stops being whole."""

from blackbox.source.tracing.tracer import LineTracer

__all__ = ["LineTracer"]
