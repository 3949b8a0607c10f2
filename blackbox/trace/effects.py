"""What a tool does to the world, when nobody has said.

A wrong `read` would let a re-run act on the world, and a wrong `write` only holds a call. So a name counts as a read
only if it says so and nothing in it says otherwise.
"""

from __future__ import annotations

import functools
import os
import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READS = _words(
    """get fetch read list search find lookup look query retrieve view show describe inspect browse check count peek
    calculate calc calculator compute estimate evaluate think reason reflect analyze analyse summarize summarise
    classify compare translate parse extract validate verify explain preview quote recall rank rerank grep glob ls cat
    is has can multiply divide subtract sum average sqrt research poll detect predict geocode scrape tokenize embed"""
)
# Nouns that name a read when no verb stands beside them: `weather`, `order_status`.
_READ_NOUNS = _words(
    "weather forecast status info details history balance price rate time date now policy stats schema wikipedia"
)
_WRITES = _words(
    """send create update delete remove set put post write save store insert upsert add append edit modify change patch
    cancel submit publish upload download move copy rename run exec execute deploy start stop restart kill drop reset
    clear notify email message reply forward schedule assign close open mark approve reject grant revoke apply commit
    push merge sync import export install register invite lock unlock enable disable log record make issue process
    place escalate archive purge destroy replace increment decrement acquire release claim consume pop dequeue ack
    confirm complete fix trigger adjust raise lower mutate transfer return exchange flag block ban call click share
    alter refresh renew extend override toggle take freeze wipe erase truncate overwrite persist"""
)
_SURELY_READS = _words("get fetch retrieve is has can calculate compute estimate describe explain preview validate")
_ONLY_VERBS = _words(
    """delete remove replace append create insert upsert erase purge destroy overwrite drop send submit write save add
    modify truncate wipe push pop clear update set edit reset cancel publish execute accept approve deposit"""
)
_PAYS = _words(
    """pay refund charge book buy purchase sell checkout withdraw deposit wire remit reimburse payout donate trade
    bill debit credit order subscribe tip reserve rebook invest disburse topup bid lend"""
)
# These pay only when they come first, or after a verb that brings them about: `order_pizza`, but not `update_order`.
_ALSO_NOUNS = _words("order book bill credit debit trade tip reserve bid subscribe")
_MONEY = _words(
    "money payment payments funds cash refund refunds payout payouts charge purchase deposit withdrawal payroll"
)
_BRINGS_ABOUT = _words("place submit make create execute issue process confirm complete send apply add grant do")
_TRANSFER_TO_PERSON = _words("human agent agents call chat ticket support operator department team file files")
_ACCOUNTS = _words("account savings checking iban bank wallet card payee recipient beneficiary")
_ON_ITS_WAY = _words("shipment package parcel order flight delivery")
_JOINERS = _words("and or then")


_FILES = _words("file files dir directory folder path edit editor patch mkdir touch replace")
_SHELLS = _words("subprocess bash shell sh command cmd terminal exec python script")
_CHECKS = _words("test tests pytest unittest lint linter typecheck mypy ruff build compile")
_FAR_AWAY = _words("send upload download share publish deploy email post remote s3 drive cloud ssh ticket issue")


def _words_in(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+\d?", name)]


def works_on_files(name: str) -> bool:
    """Whether a tool's name says that it edits local files, or runs commands on them."""
    words = set(_words_in(name))
    return (
        bool(words & (_FILES - {"edit", "patch", "replace"} | _SHELLS | _CHECKS) or words <= _FILES)
        and not words & _FAR_AWAY
    )


def runs_checks(name: str, command: list[str]) -> bool:
    """Whether a subprocess runs tests or a build, going by its tool's name or, with no shell in between, its own."""
    program = command[2] if command[1:2] == ["-m"] and command[2:] else command[0] if command[1:] else ""
    return bool(_CHECKS & {*_words_in(name), os.path.basename(program)})


@functools.lru_cache(maxsize=4096)
def guess(name: str) -> str:
    words = [word.rstrip("0123456789") for word in _words_in(name)]
    clauses: list[list[str]] = [[]]
    for word in words:
        if word in _JOINERS:
            clauses.append([])
        else:
            clauses[-1].append(word)
    effects = {_clause(clause) for clause in clauses}
    return next(effect for effect in ("money", "write", "read") if effect in effects)


def _clause(words: list[str]) -> str:
    if words[:2] in (["check", "out"], ["top", "up"]):
        return "money"
    if words[:2] in (["check", "in"], ["count", "down"]):
        return "write"
    if words[:1] == ["track"] and words[-1] in _ON_ITS_WAY:  # unlike `track_event`
        return "read"
    if words[:1] and words[0] in _READS:
        # Most of these are nouns too, as in `list_append` and `check_deposit`.
        acts_after = words[-1] in _ONLY_VERBS or set(words[1:2]) & _ONLY_VERBS - {"update", "set", "deposit", "drop"}
        return "write" if acts_after and words[0] not in _SURELY_READS else "read"
    acts = [word for word in words if word in _WRITES or (word in _PAYS and word not in _ALSO_NOUNS)]
    reads = [index for index, word in enumerate(words) if word in _READS]
    # The verb follows a prefix, as in `web_search` and `stripe_get_refund`.
    if reads and not set(words[: reads[0]]) & set(acts) and (not acts or words[-1] not in _WRITES):
        return "write" if words[0] in _PAYS and words[-1] not in ("search", "lookup", "list", "query") else "read"
    if not acts and words[-1:] and words[-1] in _READ_NOUNS and len(words) <= 2 and words[0] in _SUBJECTS | _READ_NOUNS:
        return "read"
    return "money" if _pays(words) else "write"


_SUBJECTS = _words("order account user customer product stock current flight job exchange market city today local")


def _pays(words: list[str]) -> bool:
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
