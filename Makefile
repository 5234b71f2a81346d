PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# The tests start hundreds of workers, and without bytecode each would compile flowq anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench bench-peers chaos demo test test-matrix test-model lint lock redis ui
.PHONY: test-tools test-valkey test-lowest test-lowest-pydantic-ai test-highest

demo: $(INSTALLED) redis
	$(BIN)/flowq demo

ui: $(INSTALLED) redis
	$(BIN)/flowq demo --ui

test: $(INSTALLED) redis
	$(MAKE) --jobs 2 lint test-tools
	$(BIN)/pytest -n 4 --dist loadfile

test-tools: $(INSTALLED)
	.ci/tools
	.ci/browser

test-matrix: test-valkey test-lowest test-lowest-pydantic-ai test-highest

# Needs micromamba. The tests on conda-forge's newest Python and on Valkey, kept in .tools/matrix.
MATRIX := $(CURDIR)/.tools/matrix
test-valkey: $(INSTALLED)
	.ci/tools
	.ci/browser
	test -d "$(MATRIX)" || micromamba create --yes --quiet --prefix "$(MATRIX)" \
		--override-channels --channel conda-forge python valkey-server
	$(BIN)/uv pip install --quiet --system-certs --python "$(MATRIX)/bin/python" --no-deps \
		--requirement requirements.lock --editable .
	PATH="$(MATRIX)/bin:$$PATH" FLOWQ_TEST_SERVER=valkey-server \
		"$(MATRIX)/bin/python" -m pytest -n 4 --dist loadfile $(TESTS)

# The tests on the lowest, or the newest, versions that pyproject.toml allows. What users install is
# resolved alone, and overrides whatever the test tools ask for. pydantic-ai needs newer versions
# than flowq does, so its lowest are tested apart. An override of fastmcp would drop the extra that
# the tests need, and an old anyio's pytest plugin warns.
PYDANTIC_AI := tests/agents/pydantic_ai
test-lowest: RESOLVE := --resolution lowest-direct --extra agents
test-lowest: SELECT = --ignore $(PYDANTIC_AI) $(TESTS)
test-lowest-pydantic-ai: RESOLVE := --resolution lowest-direct --extra pydantic-ai
test-lowest-pydantic-ai: SELECT = $(or $(TESTS),$(PYDANTIC_AI))
test-highest: RESOLVE := --resolution highest --extra agents --extra pydantic-ai
test-highest: SELECT = $(TESTS)
test-lowest test-lowest-pydantic-ai test-highest: test-%: $(INSTALLED) redis
	.ci/tools
	$(BIN)/uv venv --quiet --clear --seed --system-certs --python $(BIN)/python .tools/$*
	$(BIN)/uv pip compile pyproject.toml $(RESOLVE) --python .tools/$* --system-certs --no-header \
		--no-emit-package fastmcp-slim --no-annotate --quiet --output-file .tools/$*/pins.txt
	$(BIN)/uv pip install --quiet --system-certs --python .tools/$* --editable ".[dev]" \
		--requirement .tools/$*/pins.txt --override .tools/$*/pins.txt
	.tools/$*/bin/python -m pytest -W ignore::pytest.PytestRemovedIn10Warning \
		-n 3 --dist loadfile $(SELECT)

# Needs micromamba. Runs an agent against a real model, which the first run puts into .tools/.
test-model: $(INSTALLED) redis
	tests/agents/install_model.sh
	$(BIN)/pytest tests/agents/real_model.py

# For a longer soak: make chaos CHAOS="--seeds 1 2 3 4 5 6 7 8"
chaos: $(INSTALLED) redis
	$(BIN)/python -m tests.model.chaos $(CHAOS)

bench: $(INSTALLED) redis
	.ci/browser
	$(BIN)/python -m bench

bench-peers:
	bench/install-peers $(PYTHON)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@.ci/get-luacheck
	PATH="$(CURDIR)/.tools/luacheck/bin:$$PATH" $(BIN)/python .ci/lint_lua.py

# Writes versions alone, so the file works with any package index.
lock:
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--system-certs --no-header --no-annotate --quiet --output-file requirements.lock

redis:
	@.ci/get-redis

$(INSTALLED): pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --no-compile --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@
