# Usage: make [demo|test|docs|bench] [PYTHON=interpreter] [VENV=directory] [ONLY="benchmark ..."]
ifndef PYTHON
PINNED_PYTHON := python$(shell cat .python-version)
PYTHON := $(shell $(PINNED_PYTHON) --version >/dev/null 2>&1 && echo $(PINNED_PYTHON) || echo python3)
endif
VENV := .venv
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --no-compile
# Disable busy-waiting in idle OpenMP and OpenBLAS threads, which slows the other pytest workers.
PASSIVE_WAIT_ENV := OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4
# With --no-compile, modules are byte-compiled on first import. Let Python cache the result.
unexport PYTHONDONTWRITEBYTECODE
# pip compiles implicit on Python 3.15. Its CUDA extension is unused, and downloads files to build.
export IMPLICIT_DISABLE_CUDA ?= 1

.PHONY: demo test docs bench

demo: $(VENV)/core.installed
	$(BIN)/prefs train sample -o demo.prefs
	$(BIN)/prefs evaluate demo.prefs
	$(BIN)/prefs recommend demo.prefs --user 1 -n 5
	$(BIN)/prefs similar demo.prefs --item 1 -n 5

test: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers auto
	$(BIN)/lint-imports --no-logo --no-cache
	$(PASSIVE_WAIT_ENV) $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

docs: $(VENV)/dev.installed
	$(BIN)/python docs/write_reference.py
	$(BIN)/python -m docs.write_results

bench: $(VENV)/peers.installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

# Recreate the environment if its Python version differs from PYTHON's, or if it cannot import pip,
# as happens when its base interpreter is removed or upgraded.
PRINT_VERSION := import sys; print(sys.version_info[:2])
VENV_VERSION := $(shell $(BIN)/python -c 'import pip; $(PRINT_VERSION)' 2>/dev/null || echo none)
ifneq ($(VENV_VERSION),$(shell $(PYTHON) -c '$(PRINT_VERSION)' 2>/dev/null))
.PHONY: $(VENV)/pyvenv.cfg
endif

# The second check prevents --clear from emptying a directory that is not a virtual environment.
$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 13) or sys.exit("prefs-recs requires Python 3.13 or later, but $(PYTHON) is %d.%d. Select another interpreter: make PYTHON=path/to/python" % sys.version_info[:2])'
	@test -f $@ || test -z "$$(ls -A $(VENV) 2>/dev/null)" || { echo "VENV=$(VENV) is neither empty nor a virtual environment." >&2; exit 1; }
	$(PYTHON) -m venv --clear $(VENV)

# A separate target, so that a change to pyproject.toml does not recompile gensim.
$(VENV)/gensim.installed: $(VENV)/pyvenv.cfg $(wildcard tools/gensim/*.*)
	$(PIP_INSTALL) --no-deps ./tools/gensim
	touch $@

$(VENV)/%.installed: pyproject.toml $(VENV)/gensim.installed
	$(PIP_INSTALL) --editable ".$(if $(filter core,$*),,[$*])"
	touch $@
