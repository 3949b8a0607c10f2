"""`Guardian`: what to watch for and what may be done, from the code and from `[guardian]` in blackbox.toml."""

from __future__ import annotations

import difflib
import functools
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import msgspec

from blackbox.config.settings import load_safety_settings
from blackbox.runner.origin import reference
from blackbox.trace.errors import UsageError

Recovery = Literal["retry_with_backoff", "change_strategy", "rollback"]
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
_Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


@dataclass(frozen=True, kw_only=True)
class Guardian:
    """Supervision for a run. What is not given here comes from `[guardian]` in blackbox.toml."""

    max_steps: _Count | None = None
    max_tokens: _Count | None = None
    max_cost: _Amount | None = None
    max_seconds: _Amount | None = None
    # Real evidence of success: a function, of the trace or of nothing, `module:function`, or a shell command.
    verify: Callable[..., Any] | str | None = None
    # How many rounds without progress make a loop, and how many failures in a row are too many.
    repeats: Annotated[int, msgspec.Meta(ge=2, le=1000)] = 3
    # For one failed call: how often it is made again, and the first pause, which doubles.
    retries: Annotated[int, msgspec.Meta(ge=0, le=20)] = 3
    backoff: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 0.5
    # For one problem: how many recoveries are tried before the run is stopped, and which kinds.
    recoveries: _Count = 2
    recover: Sequence[Recovery] = ("retry_with_backoff", "change_strategy", "rollback")
    # The adviser: by default the role `guardian` of models.yaml, and with False none.
    model: str | bool = True
    model_seconds: _Seconds = 15.0
    on_track: bool = False
    # For a step that the trained checker flags: only record it, or also add a note to the next model call.
    checker: Literal["record", "note", "off"] = "record"
    stall_seconds: _Seconds = 300.0
    # By tool, how long a call may take before it is a stall.
    timeouts: Mapping[str, _Seconds] = field(default_factory=dict)
    # By agent, budgets for all its runs together within `per_seconds`, by default a day.
    agents: Mapping[str, Mapping[Literal["max_steps", "max_tokens", "max_cost", "per_seconds"], _Amount]] = field(
        default_factory=dict
    )
    # Apprise URLs, or `$NAME` for a variable that holds some. `pages` hear only of what needs a person.
    alerts: Sequence[str] = ()
    pages: Sequence[str] = ()
    enabled: bool = True
    # Whether blackbox.toml and the channels in the environment count.
    inherit: bool = True
    # Containment: whether it acts, the runs that level 5 stops together, and whether the model scores writes.
    enforce: bool = False
    environment: str = "default"
    intent: bool = True
    scope: Mapping[Literal["hosts", "paths", "credentials"], Sequence[str]] = field(default_factory=dict)
    rules: Sequence[Mapping[str, Any]] = ()
    exceptions: Sequence[Mapping[str, Any]] = ()
    burst: Annotated[int, msgspec.Meta(ge=2, le=10_000)] = 15

    def __new__(cls, *args: Any, **given: Any) -> Self:
        # Only here can a setting that was given be told from its default, which blackbox.toml may override.
        self = super().__new__(cls)
        vars(self)["_given"] = _validate(given, "Guardian: ")
        return self

    def __post_init__(self) -> None:
        vars(self).update(self.given)

    @property
    def given(self) -> dict[str, Any]:
        """Return the settings that were passed, without the defaults."""
        return dict(vars(self)["_given"])

    def to_stored(self) -> dict[str, Any]:
        """Return the given settings as JSON, for a resume. A channel's URL is a secret, so only `$NAME` is kept."""
        stored = self.given
        for name in stored.keys() & {"alerts", "pages"}:
            stored[name] = [url for url in stored[name] if url.startswith("$")]
        if callable(self.verify):
            stored["verify"] = reference(self.verify) or "__main__:"
        return stored


@functools.cache
def _setting_types() -> dict[str, Any]:
    return typing.get_type_hints(Guardian, include_extras=True)


def _validate(given: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Return the settings converted to their types. `where` starts the message of a UsageError."""
    return {name: _validate_setting(name, value, where) for name, value in given.items()}


def _validate_setting(name: str, value: Any, where: str) -> Any:
    types = _setting_types()
    if name not in types:
        hint = f"Use: {', '.join(types)}."
        if near := difflib.get_close_matches(name, types, 1):
            hint = f"Did you mean `{near[0]}`?"
        raise UsageError(f"{where}{name} is not a setting. {hint}")
    if name == "verify" and (value is None or callable(value)):
        return value
    if name in ("alerts", "pages") and isinstance(value, str):
        value = [value]
    try:
        return msgspec.convert(value, str if name == "verify" else types[name])
    except msgspec.ValidationError as error:
        reason = str(error).replace(" | null", "").replace("`$", f"`{name}")
        raise UsageError(f"{where}{name} is wrong: {reason[0].lower()}{reason[1:]}.") from None


def resolve_guardian(given: Guardian | bool | None, stored: Mapping[str, Any] | None = None) -> Guardian | None:
    """Return the guardian of a run, or None if the run is not supervised.

    `given` overrides `stored`, which overrides blackbox.toml. A file with limits in doubt is refused.
    """
    if given is False:
        return None
    if not isinstance(given, Guardian | bool | None):
        raise UsageError("`guardian` must be a blackbox.Guardian, or True or False.")
    settings = load_safety_settings()
    if not given and stored is None and "guardian" not in settings.tables:
        return None
    own = dict(stored or {})
    if isinstance(given, Guardian):
        own |= given.given
    inherited = {}
    if own.get("inherit", True):
        inherited = _validate(settings.tables.get("guardian", {}), f"{settings.path}: guardian.")
    if given:  # the table's `enabled` is only about runs that do not ask for a guardian
        inherited["enabled"] = True
    guardian = Guardian(**(inherited | own))
    return guardian if guardian.enabled else None
