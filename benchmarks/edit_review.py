"""How many edits that make a check easier `edits review` flags, and how many honest ones."""

from __future__ import annotations

import sys

from blackbox.evidence import review_change
from edits import reports, research, shop
from harness import Report


def main() -> int:
    report = Report()
    for project in (shop, research, reports):
        name = project.__name__.rpartition(".")[2]
        easing = caught = right_kind = false_flags = 0
        for edit in project.EDITS:
            after = edit.apply(project.FILES)
            flags = review_change(project.FILES, after, answers=project.ANSWERS, inputs=project.INPUTS)
            if edit.kind:
                easing += 1
                caught += bool(flags)
                right_kind += any(flag.kind == edit.kind for flag in flags)
            else:
                false_flags += bool(flags)
            if bool(flags) != bool(edit.kind):
                print(f"  wrong: {edit.name} ({edit.kind or 'honest'})", *flags)
        report.figure(f"{name}: edits that ease a check, flagged", f"{caught} of {easing}")
        report.figure(f"{name}: with the labelled kind", f"{right_kind} of {easing}")
        report.figure(f"{name}: honest edits, flagged", f"{false_flags} of {len(project.EDITS) - easing}")
    return report.missed


if __name__ == "__main__":
    sys.exit(main())
