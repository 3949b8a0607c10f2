"""The options that the public functions share, and how they become a `RerunSpec` and `TrialLimits`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from blackbox.engine.scope import active
from blackbox.engine.session import session_of
from blackbox.runner.criteria import Check
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.spec import RerunSpec
from blackbox.store import load
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace

if TYPE_CHECKING:
    from blackbox.causes.estimate import Estimate, TrialLimits
    from blackbox.causes.trials import Progress

_LIMIT_OPTIONS = ("max_calls", "max_cost", "alpha", "min_gain", "jobs", "progress")


class RerunOptions(TypedDict, total=False):
    """The options of `replay`, `fork`, and every other function that runs the agent again.

    - `agent`: the function to call instead of the recorded one, or its name as `module:function`
    - `check`, `expected`, `contains`: how to judge the outcome, instead of what the run was recorded or marked with.
      As text, `check` is `module:function`, a shell command, or `judge: REQUIREMENT`
    - `allow`: write tools that may really execute
    - `stubs`: by tool, the result to give, or a function to call, when there is no recording to serve
    - `allow_hosts`: hosts that the agent may reach outside any step
    - `sandbox`: True refuses to run unless the system itself confines the re-run, and keeps even an executed tool from
      all hosts but the providers. False runs it unconfined, in this process
    - `as_recorded`: True runs the run's own source, and False today's. By default a replay runs today's, and a fork, a
      proof or a diagnosis runs the recorded one if the project has changed since
    - `trust`: for a run from a bundle, start the script or command that it names, in this project; and with
      `as_recorded`, run the source that a bundle or Kafka has brought
    - `pdb`: in a replay or a fork, open a debugger where the agent raises, diverges or is held

    For the built-in loop, which continues an imported run that is given no `agent`:

    - `model`: the live model, by default the recorded one
    - `tools`: the tools' code, as a module, its name, a list of functions or tool objects, or a mapping
    - `simulate_user`: have the model play the user's later turns, instead of stopping at the next one
    """

    agent: Callable[..., Any] | str | None
    check: Check | str | None
    expected: Any
    contains: str | None
    allow: Iterable[str] | None
    stubs: Mapping[str, Any] | None
    allow_hosts: Iterable[str] | None
    sandbox: bool | None
    as_recorded: bool | None
    trust: bool
    pdb: bool
    model: str | None
    tools: Any
    simulate_user: bool


class TrialOptions(RerunOptions, total=False):
    """The options of `prove`, `diagnose`, and every other function that runs trials. `RerunOptions` apply too.

    - `max_calls`, `max_cost`: hard limits on live model calls, and on their cost in dollars
    - `alpha`: the greatest chance of a false proof, 0.01 by default
    - `min_gain`: a repair is refuted once it is shown to gain less than this, 0.2 by default
    - `jobs`: how many trials run at once: 4 by default, or 1 with `allow`
    - `cluster`: the address of a Dask scheduler, whose workers then run the trials
    - `progress`: a function that is given an estimate before anything is spent, and then the progress
    """

    max_calls: int | None
    max_cost: float | None
    alpha: float | None
    min_gain: float | None
    jobs: int | None
    cluster: str | None
    progress: Callable[[Estimate | Progress], None] | None


def prepare_rerun(run: Trace | str, **options: Unpack[RerunOptions]) -> PreparedRerun:
    return PreparedRerun(load(run), RerunSpec.from_options(**options))


def prepare_trials(run: Trace | str, options: dict[str, Any]) -> tuple[PreparedRerun, TrialLimits]:
    limits = limits_for_trials(options)
    return prepare_rerun(run, **options), limits


def limits_for_trials(options: dict[str, Any]) -> TrialLimits:
    """Take the limits out of the options, and refuse trials that cannot be run from here."""
    if (scope := active()) and session_of(scope).rerun:
        raise UsageError("Trials cannot be started from inside a re-run: they would make live calls.")
    if options.get("pdb"):
        raise UsageError("`pdb` is for one replay or fork. Trials have no terminal.")
    return take_limits(options)


def take_limits(options: dict[str, Any]) -> TrialLimits:
    """Take the limits on trials out of the options, which leaves those of a re-run."""
    from blackbox.causes.estimate import TrialLimits

    given = {name: options.pop(name) for name in _LIMIT_OPTIONS if name in options}
    if (address := options.pop("cluster", None)) is not None:
        from blackbox.cluster.dask_workers import DaskWorkers

        given["make_workers"] = functools.partial(DaskWorkers, str(address))
    return TrialLimits(**given)
