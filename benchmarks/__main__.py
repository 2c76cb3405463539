"""Run benchmarks, print their tables and targets, and write benchmarks/results/NAME.json."""

import argparse
import sys

from benchmarks.runner import BENCHMARKS, run_benchmarks


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    help_text = "Any of %(choices)s. Default: all."
    parser.add_argument("names", nargs="*", choices=BENCHMARKS, metavar="NAME", help=help_text)
    if unfinished_names := run_benchmarks(parser.parse_args().names or list(BENCHMARKS)):
        sys.exit(f'To run the unfinished ones: make bench ONLY="{" ".join(unfinished_names)}"')


if __name__ == "__main__":
    main()
