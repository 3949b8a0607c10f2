"""A small failing agent and a scripted model for it, so that Blackbox can be tried with no key and no network."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.demo.chains import PAIRS as CHAIN_PAIRS
    from blackbox.demo.chains import agent as chain_agent
    from blackbox.demo.clients import client_for, tool_schema
    from blackbox.demo.copying import copy_project, load_agent
    from blackbox.demo.research import FILES as RESEARCH_FILES
    from blackbox.demo.research import build_repository, set_grader, store_in
    from blackbox.demo.scripted import MODEL as SCRIPTED_MODEL
    from blackbox.demo.supervised import run_scenarios
    from blackbox.demo.support import POLICY as REFUND_POLICY
    from blackbox.demo.support import QUESTION as SUPPORT_QUESTION
    from blackbox.demo.support import plant_fault, refunds_in_full, support_agent
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = [
    "CHAIN_PAIRS",
    "REFUND_POLICY",
    "RESEARCH_FILES",
    "SCRIPTED_MODEL",
    "SUPPORT_QUESTION",
    "build_repository",
    "chain_agent",
    "client_for",
    "copy_project",
    "load_agent",
    "plant_fault",
    "refunds_in_full",
    "run_scenarios",
    "set_grader",
    "store_in",
    "support_agent",
    "tool_schema",
]
