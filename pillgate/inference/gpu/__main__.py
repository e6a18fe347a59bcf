"""Tries every GPU part that this PC can run against the CPU, times it, and names the parts skipped."""

import argparse  # not typer, which needs more than a bare GPU machine may have
import json
import sys
from collections import Counter
from dataclasses import asdict

from pillgate.inference.gpu.checking import check_all

PRESETS = "compact", "paper"


def main() -> int:
    name = "python -m pillgate.inference.gpu"
    parser = argparse.ArgumentParser(name, description=__doc__, epilog=f"Example: {name} --preset compact")
    parser.add_argument("--preset", choices=PRESETS, help="Only this preset's networks.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    options, outcomes = parser.parse_args(), []
    for outcome in check_all([options.preset] if options.preset else PRESETS):
        outcomes.append(outcome)
        told = outcome.why or ", ".join(f"{name} {value}" for name, value in outcome.figures.items())
        print(
            f"{outcome.result:8}{outcome.part}: {told}", file=sys.stderr if options.json else None, flush=True
        )
    counts = Counter(outcome.result for outcome in outcomes)
    summary = ", ".join(f"{counts[result]} {result}" for result in ("passed", "failed", "skipped"))
    print(json.dumps({"parts": list(map(asdict, outcomes))}, indent=2) if options.json else summary)
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
