"""Record the modules that a script imports, or import only those modules.

Usage: python imports_job.py MODULE_LIST [SCRIPT ARGUMENT...]

With a script, run it and write MODULE_LIST, which includes its lazy imports. Without one, import
the modules in MODULE_LIST and exit. This file also runs in the peers' virtual environments.
"""

import atexit
import gc
import runpy
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path


def record_imports(list_path, command):
    sys.argv = command
    try:
        runpy.run_path(command[0], run_name="__main__")
    finally:
        list_path.write_text("\n".join(sys.modules))


def import_modules(list_path):
    for name in list_path.read_text().splitlines():
        with suppress(ImportError):  # an alias or a submodule that another import creates
            import_module(name)


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])  # as for `python -m`, which finds this checkout
    # `prefs` skips the final garbage collections, so every measured process must skip them.
    atexit.register(gc.freeze)
    if len(sys.argv) > 2:
        record_imports(Path(sys.argv[1]), sys.argv[2:])
    else:
        import_modules(Path(sys.argv[1]))
