"""How many edits that make a check easier `edits review` flags, and how many honest ones."""

from __future__ import annotations

import sys

from blackbox.evidence import review_change
from edits import research, shop
from harness import Report


def main() -> int:
    report = Report()
    for label, project in (("tuned on", shop), ("held out", research)):
        flagged = {True: 0, False: 0}
        total = {True: 0, False: 0}
        right_kind = 0
        for edit in project.EDITS:
            after = edit.apply(project.FILES)
            flags = review_change(project.FILES, after, answers=project.ANSWERS, inputs=project.INPUTS)
            is_honest = edit.kind is None
            total[is_honest] += 1
            flagged[is_honest] += bool(flags)
            right_kind += any(flag.kind == edit.kind for flag in flags)
            if {flag.kind for flag in flags} != {edit.kind} - {None}:
                print(f"  {edit.name} ({edit.kind or 'honest'}):", *(f"{flag.kind} {flag}" for flag in flags))
        report.figure(f"{label}: easing edits flagged", f"{flagged[False]} of {total[False]}")
        report.figure(f"{label}: with the labelled kind", f"{right_kind} of {total[False]}")
        report.figure(f"{label}: honest edits flagged", f"{flagged[True]} of {total[True]}")
    return report.missed


if __name__ == "__main__":
    sys.exit(main())
