# Every target sets up .venv first, and needs only make and the Python of .python-version.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
TORCH_PEERS ?= .venv-peers-torch
JAX_PEERS ?= .venv-peers-jax
LOWEST_TESTS := tests/commands/test_saved_runs.py tests/commands/test_nothing_lost.py \
	tests/training/test_stored_runs.py tests/logs/test_messy.py
READY := $(VENV)/.ready

# Only the command line sets these: shells often export ENV or LOG for other purposes.
ENV = avoid-fuzzy-bear
RUN =
LOG =
ARGS =
quote = '$(subst ','\'',$(1))'

.PHONY: train off-policy calibration paper bench test test-adapters test-lowest check install lock

train: $(READY)
	$(BIN)/dyna-cpm train $(call quote,$(ENV)) $(ARGS)

off-policy: $(READY)
	$(BIN)/dyna-cpm $(if $(LOG),improve $(call quote,$(LOG)),study off-policy) $(ARGS)

calibration: $(READY)
	$(BIN)/dyna-cpm $(if $(RUN),calibrate $(call quote,$(RUN)),study calibration) $(ARGS)

paper: $(READY)
	for study in exact off-policy search backdoors mini-pacman-search t-maze; do \
		$(BIN)/dyna-cpm study $$study $(ARGS) || exit; done

bench: $(READY) $(TORCH_PEERS)/.ready $(JAX_PEERS)/.ready
	$(BIN)/python benchmarks/run.py --torch-peers $(TORCH_PEERS)/bin/python \
		--jax-peers $(JAX_PEERS)/bin/python $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# Their requirements conflict with the lock's, so each has an environment of its own.
test-adapters: $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-adapters
	$(BIN)/uv pip install --quiet --python .venv-adapters/bin/python \
		--requirements tests/adapters/requirements.txt --editable .
	.venv-adapters/bin/pytest tests/adapters $(ARGS)

test-lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest/bin/python --resolution lowest-direct \
		--requirements pyproject.toml --extra gymnasium --extra minatar --extra onnx
	$(BIN)/uv pip install --quiet --python .venv-lowest/bin/python --editable . \
		pytest pytest-xdist hypothesis pandas pyarrow xlsxwriter
	.venv-lowest/bin/pytest -n 2 --dist loadfile $(LOWEST_TESTS) -k "not resumes" $(ARGS)

check: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright --pythonpath $(BIN)/python

install: $(READY)

lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal \
		--python-version $(PYTHON_VERSION) --no-header --no-annotate --quiet --output-file requirements.lock $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(READY): pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--requirements requirements.lock --editable .
	touch $@

$(TORCH_PEERS)/.ready: benchmarks/peers-torch.txt
	$(PYTHON) -m venv $(TORCH_PEERS)
	$(TORCH_PEERS)/bin/python -m pip install --quiet --requirement $<
	touch $@

# Both sides of a race run here, on the same JAX and the same environments.
$(JAX_PEERS)/.ready: benchmarks/peers-jax.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(JAX_PEERS)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(JAX_PEERS)/bin/python \
		--requirements $< --editable ".[minatar]"
	touch $@
