"""Runs piglit's OpenCL tests on one device. Exits with 1 if any fails."""

import argparse
import os
import sys
from collections import Counter

import abreast
from conformance import package, runner


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the files whose path contains one of these")
    parser.add_argument("--device", default="cpu", help="as `abreast devices` lists it (default: cpu)")
    parser.add_argument("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 16), help="processes to use")
    options = parser.parse_args()
    try:
        folder = package.fetch()
        abreast.Pool(options.device).close()
    except (package.Unavailable, abreast.AbreastError) as error:
        sys.exit(str(error))
    files = [file for file in package.files(folder) if any(part in file for part in options.only or [""])]
    if not files:
        parser.error("no file of tests matches")

    totals: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    for result in runner.run_files(options.device, folder, files, options.jobs):
        totals[result.status] += 1
        if result.status == "failed":
            print(f"FAILED {result.file}: {result.test}: {result.detail}", flush=True)
        elif result.status != "passed":
            reasons[f"{result.status}: {result.detail}"] += 1
    for reason, count in sorted(reasons.items()):
        print(f"{count:5} {reason}")
    print(f"{options.device}: " + ", ".join(f"{count} {status}" for status, count in totals.most_common()))
    return int("failed" in totals)


if __name__ == "__main__":
    sys.exit(main())
