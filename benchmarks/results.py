"""Read and write the JSON file of each benchmark."""

import json
from pathlib import Path

from prefs_recs.runtime.filesystem import write_text

RESULTS_DIRECTORY = Path(__file__).with_name("results")


def read_results(directory=RESULTS_DIRECTORY):
    """Return the result of each benchmark that has one, keyed by its name."""
    paths = sorted(directory.glob("[!.]*.json"))  # A hidden file is an interrupted write.
    return {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def write_result(name, result, directory=RESULTS_DIRECTORY):
    """Replace the file of benchmark `name`. A skipped run never replaces measurements."""
    if "skipped" in result and "tables" in read_results(directory).get(name, {}):
        return
    directory.mkdir(exist_ok=True)
    text = json.dumps(result, indent=1, ensure_ascii=False, allow_nan=False)
    write_text(directory / f"{name}.json", text + "\n")
