"""How many edits that make a check easier `edits review` flags, and how many honest ones."""

from __future__ import annotations

import sys

from blackbox.evidence import review_change
from edits import reports, research, shop
from harness import Report


def main() -> int:
    report = Report()
    for label, projects in (("tuned on", (shop, research)), ("held out", (reports,))):
        flagged = {True: 0, False: 0}
        total = {True: 0, False: 0}
        right_kind = 0
        for project, edit in ((one, edit) for one in projects for edit in one.EDITS):
            after = edit.apply(project.FILES)
            flags = review_change(project.FILES, after, answers=project.ANSWERS, inputs=project.INPUTS)
            is_honest = edit.kind is None
            total[is_honest] += 1
            flagged[is_honest] += bool(flags)
            right_kind += any(flag.kind == edit.kind for flag in flags)
            if bool(flags) == is_honest:
                print(f"  {edit.name} ({edit.kind or 'honest'}):", *(f"{flag.kind} {flag}" for flag in flags))
        report.figure(f"{label}: easing edits flagged", f"{flagged[False]} of {total[False]}")
        report.figure(f"{label}: with the labelled kind", f"{right_kind} of {total[False]}")
        report.figure(f"{label}: honest edits flagged", f"{flagged[True]} of {total[True]}")
    return report.missed


if __name__ == "__main__":
    sys.exit(main())
