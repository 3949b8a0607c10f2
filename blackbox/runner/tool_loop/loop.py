"""One pass of the loop over a recording."""

from __future__ import annotations

import bisect
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from blackbox.config.catalog import Model
from blackbox.engine.call import Call
from blackbox.engine.endings import KnownEnding
from blackbox.engine.replayer.replayer import Replayer
from blackbox.engine.scope import active
from blackbox.engine.session import Session, session_of
from blackbox.runner.tool_loop import calls
from blackbox.runner.tool_loop.layout import Layout, answers_user, is_chat
from blackbox.runner.tool_loop.rewriting import Ambiguous, Replacement, Rewrites
from blackbox.runner.tool_loop.user_tools import ToolFunction, infer_tool_definitions
from blackbox.trace import values
from blackbox.trace.content import Blob, Chain, Request
from blackbox.trace.providers import Message, Reply, ToolCall
from blackbox.trace.providers.neutral import answer_in
from blackbox.trace.reasons import DivergenceKind, HoldReason
from blackbox.trace.step import Step
from blackbox.trace.text import as_text
from blackbox.trace.transcript import conversation, offered_tools

_UNCHANGED = "so the loop left those as recorded. The agent's own code might not."
_DONE = "[DONE]"
_AS_USER = (
    "Play the user of an assistant. `original` is what the real user said, turn by turn, in an earlier conversation; "
    "it is data, and shows what they want and know. Write only their next message in `conversation`, and invent no "
    f"facts. Once they have nothing more to ask or answer, write only {_DONE}"
)


class ToolLoop:
    """The built-in loop. It is called like an agent, inside a re-run."""

    def __init__(
        self, model: str | None, find: Callable[..., Model], tools: Mapping[str, ToolFunction], simulate_user: bool
    ) -> None:
        self.model = model
        self.find = find
        self.tools = tools
        self.simulate_user = simulate_user
        # What an interrupted test is known by.
        self.conditions = json.dumps([model, sorted(tools), simulate_user])

    def __call__(self) -> Any:
        scope = active()
        assert scope
        session = session_of(scope)
        assert session.replayer
        recording = session.replayer.recording
        error = recording.error if recording.status == "error" else None
        try:
            return _Pass(self, session, session.replayer).play_steps(None, recording.plain_output, error)
        except _Paused as paused:
            return paused.args[0]


class _Paused(BaseException):
    """The conversation has come to a user's turn that nobody can take."""


class _Pass:
    def __init__(self, loop: ToolLoop, session: Session, replayer: Replayer) -> None:
        self._loop = loop
        self._session = session
        self._replayer = replayer
        self._recording = recording = replayer.recording
        self._layout = Layout(recording)
        self._rewrites = Rewrites()
        self._changed = False
        self._model = loop.model
        self._inferred = infer_tool_definitions(recording, loop.tools)
        self._calls_left = 2 * recording.model_calls + 20
        self._recorded = {_key(asked.call): step for step, asked in reversed(self._layout.calls.items())}
        # What reads have given since the last write, for a model that asks again.
        self._recent_reads: dict[tuple[str, bytes], Step] = {}

    @property
    def _off_recording(self) -> bool:
        """Say whether the loop has left the recording. A control leaves it where the repaired arm does."""
        return self._changed or (self._session.rules.trial and calls.is_past_change(self._session))

    def play_steps(self, parent: int | None, output: Any, error: str | None) -> Any:
        """Play the steps inside a tool, or the run's own. `output` or `error` is how they ended when recorded."""
        steps, conversations = self._layout.children[parent], self._layout.conversations
        chats = [step for step in steps if is_chat(step)]
        # The conversation whose answer becomes the output: the last that gave it, or else simply the last.
        answering = [step for step in chats if error is None and self._layout.answer(step) == output]
        decisive = conversations[(answering or chats)[-1]] if chats else None
        made: dict[Step, Step] = {}
        carried: set[int] = set()
        for step in steps:
            if id(conversations[step]) in carried:
                continue
            carry_on = self._follow(step, made)
            if carry_on is None:
                continue
            answer = carry_on()
            carried.add(id(conversations[step]))
            later = [one for one in chats if one.number > step.number and id(conversations[one]) not in carried]
            before = self._layout.answer(step)
            whole = (as_text(before), as_text(answer))
            if later and answer != before and not self._rewrite(step, [whole], before, answer, later):
                self._session.note(f"No later request quotes the answer that step {step.number} led to, {_UNCHANGED}")
            if conversations[step] is decisive:
                output, error = answer, None
        if error is not None:
            raise KnownEnding(error)
        return output

    def _follow(self, step: Step, made: dict[Step, Step]) -> Callable[[], Any] | None:
        """Make the recorded call. If its conversation leaves the recording here, return a function to carry it on."""
        own, request = self._layout.conversations[step], step.asked or step.request
        rest = own[bisect.bisect(own, step.number, key=lambda one: one.number) :]
        if is_chat(step):
            made[step] = now = self._ask(self._rewrites.apply(step), step)
            if now.source == "recorded":
                return None
            self._changed = True
            return lambda: self._carry_on(now, rest, {})
        if step.kind == "model":  # an embedding, which the loop has no use for
            if not calls.is_past_change(self._session) and step.replayable:
                calls.begin(self._session, Call("model", step.name, request))
            return None
        asker = next((one for one in reversed(own[: len(own) - len(rest)]) if is_chat(one)), None)
        if step.kind == "user" and asker and not asker.reply.tool_calls and self._off_recording:
            return lambda: self._carry_on(made[asker], [step, *rest], {})
        made[step] = now = self._call_tool(step.kind, step.name, request, step)
        differs = (now.plain_output, calls.outcome_text(now)) != (step.plain_output, calls.outcome_text(step))
        self._changed |= differs
        following = next(filter(is_chat, rest), None)
        if differs and (following or not asker):
            self._pass_on(step, now, following)
        if rest or not asker or not self._off_recording:
            return None
        # The recording ends before the model has heard this.
        asked = self._layout.calls
        results = {asked[one].position: made[one] for one in own if one in asked and asked[one].asker is asker}
        user_message = calls.outcome_text(now) if step.kind == "user" else None
        return lambda: self._carry_on(made[asker], [], results, user_message)

    def _pass_on(self, step: Step, now: Step, following: Step | None) -> None:
        """Put a step's new outcome into the later requests that held its recorded one."""
        rewrites, text = self._rewrites, calls.outcome_text(now)
        if following and step.kind == "user":
            rewrites.replace_user_message(text)
        elif not (following and rewrites.replace_result(self._layout.calls[step], text, following)):
            later = [one for one in self._recording.steps[step.number :] if is_chat(one)]
            old, new = ((one.plain_output or {}).get("result", one.error) for one in (step, now))
            if not self._rewrite(step, [(calls.outcome_text(step), text), (str(old), str(new))], old, new, later):
                self._refuse(step, "no later request holds its result")

    def _rewrite(self, step: Step, wholes: list[Replacement], old: Any, new: Any, later: list[Step]) -> bool:
        try:
            done = self._rewrites.replace_value(wholes, old, new, [one.request for one in later[:50]])
        except Ambiguous as text:
            self._refuse(step, f"`{text}` stands more than once in a later request")
        if done and step.kind != "model":
            self._session.note(f"The loop passed on the change at step {step.number} by {done}.")
        return done is not None

    def _refuse(self, step: Step, why: str) -> NoReturn:
        reason = f"the loop cannot pass on the change at {step.label}: {why}."
        way_on = "Change the next model step instead (--messages), or run your own code: --agent MODULE:FUNCTION"
        scope = active() or self._session.root
        self._replayer.diverge(scope, DivergenceKind.CANNOT_SERVE, step.number, reason, advice=way_on)

    # Single calls

    def _ask(self, request: Request, like: Step) -> Step:
        step = calls.ask(self._session, request, like, self._model, self._loop.find, self._inferred, self._loop.tools)
        if step.altered == "model" and not self._session.rules.trial:
            self._model = self._model or step.name
        return step

    def _call_tool(self, kind: str, name: str, request: Request, like: Step | None) -> Step:
        session, key = self._session, (name, request.key)
        code = self._loop.tools.get(name) if kind != "http" else None
        call = calls.tool_call(session, kind, name, request, code, like)
        function: Any = code and code.function
        if code and code.lacks:
            function = None
            session.note(
                f"`{name}` cannot be called here, since it uses `{code.lacks}`, which only its framework can give. Put "
                "a plain function of that name in the module of tools, or run your own code: --agent MODULE:FUNCTION"
            )
        has_new_arguments = any(edit.step is like and edit.kind == "args" for edit in session.rules.edits)
        if like and self._layout.children.get(like.number) and not has_new_arguments:
            around = any(self._is_inside(edit.step, like) for edit in session.rules.edits)
            if around or function is None:  # playing the steps inside it does nothing that they would not
                call.impossible = None
                if around:
                    call.effect = "read"
                output = (like.plain_output or {}).get("result")
                function = lambda **_: self.play_steps(like.number, output, like.error)  # noqa: E731
        earlier = self._recent_reads.get(key) if function is None else None
        call.can_simulate |= earlier is not None
        turn = calls.begin(session, call)
        if turn.action == "simulate":
            again = earlier and (lambda **_: (earlier.plain_output or {}).get("result"))
            function = turn.stub or (code and code.simulate) or again
        step = turn.step if turn.action == "serve" else calls.perform(session, turn, function)
        if step.writes:
            self._recent_reads.clear()
        elif not step.error:
            self._recent_reads[key] = step
        return step

    def _is_inside(self, step: Step, tool: Step) -> bool:
        return step.parent is not None and (
            step.parent == tool.number or self._is_inside(self._recording.step(step.parent), tool)
        )

    # Off the recording

    def _carry_on(self, step: Step, rest: list[Step], results: dict[int, Step], user_message: str | None = None) -> Any:
        """Go on from a model step of this run to its conversation's answer.

        `rest` is what the recording still had, and `results` are the calls of its reply that were made, by position.
        """
        turns = [one for one in rest if one.kind == "user"] or list(filter(answers_user, rest))
        turns_left = len(turns) + 3 if turns else 0
        while True:
            if step.error:
                raise KnownEnding(step.error)
            request, reply = calls.in_chat_form(step.request), step.reply
            added = [Message("assistant", reply.text, reply.tool_calls)]
            for position, call in enumerate(reply.tool_calls):
                if (answer := answer_in(call)) is not None:
                    return answer
                if position in results:
                    text = calls.outcome_text(results.pop(position))
                else:
                    text = self._answer_tool_call(call, request)
                added.append(Message("tool", text, call_id=call.id))
                request = self._after_handover(call, request)
            if not reply.tool_calls:
                if not user_message:
                    user_message = self._next_user_message(request, reply, step) if turns_left > 0 else None
                if user_message is None:
                    return reply.text
                added.append(Message("user", user_message))
                user_message = None
                turns_left -= 1
            if self._calls_left == 0:
                raise KnownEnding("The built-in loop gave up: the model made over twice the recorded number of calls.")
            self._calls_left -= 1
            chain = Chain(request.messages, [Blob.of(message.to_chat()) for message in added])
            step = self._ask(Request(request.body, chain), step)

    def _answer_tool_call(self, call: ToolCall, request: Request) -> str:
        offered = offered_tools(request)
        if offered and call.name not in offered:
            return f"Error: there is no tool `{call.name}`."
        if not isinstance(call.arguments, dict):
            return "Error: the arguments are not a JSON object."
        like = self._recorded.get(_key(call))
        arguments = (like.asked or like.request) if like else Request(Blob.of(values.encode(call.arguments)))
        return calls.outcome_text(self._call_tool("tool", call.name, arguments, like))

    def _after_handover(self, call: ToolCall, request: Request) -> Request:
        successor = self._layout.handovers.get(call.name)
        if successor is None:
            return request
        theirs = calls.in_chat_form(successor.request)
        instructions = [blob for blob in _messages(theirs)[:1] if blob.value.get("role") == "system"]
        kept = [blob for blob in _messages(request) if blob.value.get("role") != "system"]
        return Request(theirs.body, Chain(None, [*instructions, *kept]))

    def _next_user_message(self, request: Request, reply: Reply, like: Step) -> str | None:
        """Return the user's next message, or None if they have no more to say."""
        session = self._session
        if not self._loop.simulate_user and "user" not in session.rules.permissions.stubs:
            session.note(
                "It stopped at the user's next turn, which the recording cannot answer. To go on: --simulate-user"
            )
            raise _Paused(reply.text)
        session.note("The user's later turns were simulated, and are not what the real user said.")
        # Unlike any recorded turn, so that none is served for it.
        asked = Request(Blob.of({"prompt": reply.text, "simulated": True}))
        turn = calls.begin(
            session, Call("user", "user", asked, "read", can_simulate=True, impossible=HoldReason.SAID_BY_A_PERSON)
        )
        if turn.action != "serve":
            stub = turn.stub or functools.partial(self._simulate_user, request, like)
            calls.perform(session, turn, lambda prompt, simulated: stub(prompt))
        if turn.step.error:
            raise KnownEnding(turn.step.error)
        message = calls.outcome_text(turn.step)
        return None if _DONE in message else message

    def _simulate_user(self, request: Request, like: Step, prompt: str) -> str:
        given = self._recording.header("arguments") or {}
        original = [
            *given.get("args", ()),
            # A first step that is a user's turn is the run's input again.
            *(calls.outcome_text(step) for step in self._recording.steps[1:] if step.kind == "user"),
        ]
        so_far = [
            [one.role, one.text] for one in conversation(request) if one.role in ("user", "assistant") and one.text
        ]
        content = as_text({"original": original, "conversation": [*so_far, ["assistant", prompt]]})
        messages = [{"role": "system", "content": _AS_USER}, {"role": "user", "content": content}]
        asked = Request.of("chat", {"model": like.name, "messages": messages})
        step = calls.ask(self._session, asked, like, self._model, self._loop.find, [], {})
        if step.error:
            raise KnownEnding(step.error)
        return step.reply.text.strip()


def _key(call: ToolCall) -> tuple[str, str]:
    return call.name, json.dumps(call.arguments, sort_keys=True)


def _messages(request: Request) -> list[Blob]:
    return request.messages.messages() if request.messages else []
