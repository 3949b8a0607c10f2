"""What a tool does to the world, when nobody has said.

A wrong `read` would let a re-run act on the world, and a wrong `write` only holds a call. So a name counts as a read
only if it says so and nothing in it says otherwise.
"""

from __future__ import annotations

import functools
import os
import re


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READS = _word_set(
    """get fetch read list search find lookup look query retrieve view show describe inspect browse check count peek
    calculate calc calculator compute estimate evaluate think reason reflect analyze analyse summarize summarise
    classify compare translate parse extract validate verify explain preview quote recall rank rerank grep glob ls cat
    is has can multiply divide subtract sum average sqrt research poll detect predict geocode scrape tokenize embed"""
)
# Nouns that name a read when no verb stands beside them: `weather`, `order_status`.
_READ_NOUNS = _word_set(
    "weather forecast status info details history balance price rate time date now policy stats schema wikipedia"
)
_WRITES = _word_set(
    """send create update delete remove set put post write save store insert upsert add append edit modify change patch
    cancel submit publish upload download move copy rename run exec execute deploy start stop restart kill drop reset
    clear notify email message reply forward schedule assign close open mark approve reject grant revoke apply commit
    push merge sync import export install register invite lock unlock enable disable log record make issue process
    place escalate archive purge destroy replace increment decrement acquire release claim consume pop dequeue ack
    confirm complete fix trigger adjust raise lower mutate transfer return exchange flag block ban call click share
    alter refresh renew extend override toggle take freeze wipe erase truncate overwrite persist"""
)
_SURELY_READS = _word_set("get fetch retrieve is has can calculate compute estimate describe explain preview validate")
_ONLY_VERBS = _word_set(
    """delete remove replace append create insert upsert erase purge destroy overwrite drop send submit write save add
    modify truncate wipe push pop clear update set edit reset cancel publish execute accept approve deposit"""
)
_PAYS = _word_set(
    """pay refund charge book buy purchase sell checkout withdraw deposit wire remit reimburse payout donate trade
    bill debit credit order subscribe tip reserve rebook invest disburse topup bid lend"""
)
# These pay only when they come first, or after a verb that brings them about: `order_pizza`, but not `update_order`.
_ALSO_NOUNS = _word_set("order book bill credit debit trade tip reserve bid subscribe")
_MONEY = _word_set(
    "money payment payments funds cash refund refunds payout payouts charge purchase deposit withdrawal payroll"
)
_BRINGS_ABOUT = _word_set("place submit make create execute issue process confirm complete send apply add grant do")
_TRANSFER_TO_PERSON = _word_set("human agent agents call chat ticket support operator department team file files")
_ACCOUNTS = _word_set("account savings checking iban bank wallet card payee recipient beneficiary")
_TRACKABLE = _word_set("shipment package parcel order flight delivery")
_JOINERS = _word_set("and or then")
# What may stand before a noun of `_READ_NOUNS`.
_SUBJECTS = _word_set("order account user customer product stock current flight job exchange market city today local")

_FILES = _word_set("file files dir directory folder path edit editor patch mkdir touch replace")
_SHELLS = _word_set("subprocess bash shell sh command cmd terminal exec python script")
_CHECKS = _word_set("test tests pytest unittest lint linter typecheck mypy ruff build compile")
_REMOTE = _word_set("send upload download share publish deploy email post remote s3 drive cloud ssh ticket issue")


def _words_in(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+\d?", name)]


def works_on_files(name: str) -> bool:
    """Return whether a tool's name says that it edits local files, or runs commands on them."""
    words = set(_words_in(name))
    if words & _REMOTE:
        return False
    # `edit` by itself is about files, but `edit_order` is not.
    surely_local = (_FILES - {"edit", "patch", "replace"}) | _SHELLS | _CHECKS
    return bool(words & surely_local) or words <= _FILES


def says_it_acts(name: str) -> bool:
    """Return whether a name itself says that its tool writes or pays, and is not merely in doubt."""
    return guess(name) != "read" and not (_WRITES | _PAYS).isdisjoint(_words_in(name))


def runs_checks(name: str, command: list[str]) -> bool:
    """Return whether a subprocess runs tests or a build, by its tool's name or, with no shell in between, its own."""
    program = ""
    if len(command) > 2 and command[1] == "-m":
        program = command[2]
    elif len(command) > 1:
        program = command[0]
    return bool(_CHECKS & {*_words_in(name), os.path.basename(program)})


@functools.lru_cache(maxsize=4096)
def guess(name: str) -> str:
    """Return `read`, `write` or `money` for a tool's name. Of clauses, as in `find_and_pay`, the riskiest decides."""
    words = [word.rstrip("0123456789") for word in _words_in(name)]
    clauses: list[list[str]] = [[]]
    for word in words:
        if word in _JOINERS:
            clauses.append([])
        else:
            clauses[-1].append(word)
    effects = {_guess_clause(clause) for clause in clauses}
    return next(effect for effect in ("money", "write", "read") if effect in effects)


def _guess_clause(words: list[str]) -> str:
    if not words:
        return "write"
    first, last = words[0], words[-1]
    if words[:2] in (["check", "out"], ["top", "up"]):
        return "money"
    if words[:2] in (["check", "in"], ["count", "down"]):
        return "write"
    if first == "track" and last in _TRACKABLE:  # unlike `track_event`
        return "read"
    if first in _READS:
        # Most of these are nouns too, as in `list_append` and `check_deposit`.
        acts_after = last in _ONLY_VERBS or set(words[1:2]) & (_ONLY_VERBS - {"update", "set", "deposit", "drop"})
        if acts_after and first not in _SURELY_READS:
            return "write"
        return "read"
    acts = {word for word in words if word in _WRITES or (word in _PAYS and word not in _ALSO_NOUNS)}
    reads = [index for index, word in enumerate(words) if word in _READS]
    # The verb follows a prefix, as in `web_search` and `stripe_get_refund`.
    if reads and acts.isdisjoint(words[: reads[0]]) and last not in _WRITES:
        if first in _PAYS and last not in ("search", "lookup", "list", "query"):
            return "write"
        return "read"
    if not acts and len(words) <= 2 and last in _READ_NOUNS and first in _SUBJECTS | _READ_NOUNS:
        return "read"
    return "money" if _moves_money(words) else "write"


def _moves_money(words: list[str]) -> bool:
    present = set(words)
    # `transfer_to_billing` hands a conversation over.
    if "transfer" in present and ("to" not in present or present & _ACCOUNTS) and not present & _TRANSFER_TO_PERSON:
        return True
    if present & _MONEY or present & (_PAYS - _ALSO_NOUNS):
        return True
    nouns = [index for index, word in enumerate(words) if word in _ALSO_NOUNS]
    if not nouns:
        return False
    before = set(words[: nouns[0]])
    if before & _BRINGS_ABOUT:
        return nouns[-1] == len(words) - 1
    return not present & _WRITES
