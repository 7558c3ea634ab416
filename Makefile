PYTHON ?= python$(shell cat .python-version)
# OpenNMT-tf and Addons need TensorFlow 2.13, which has no build for a later Python.
ADDONS_PYTHON ?= python3.11
SCALE ?= tatoeba
SEEDS ?= 1
ARGS ?=
LOGDIR ?= runs

BIN := .venv/bin
EXTRAS := test$(shell nvidia-smi >/dev/null 2>&1 && echo ,gpu)

.PHONY: quickstart install test test-slow test-jax test-torch lint readme reproduce tune ablations robustness parity bench tensorboard

quickstart: install
	$(BIN)/python -m experiments.quickstart

install: .venv/.installed

.venv/.installed: setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[$(EXTRAS)]"
	touch $@

test: install
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: install .venvs/jax/.installed .venvs/torch-backend/.installed
	$(BIN)/pytest -n 2 -m slow

test-jax: .venvs/jax/.installed
	KERAS_BACKEND=jax .venvs/jax/bin/pytest -n 2 --confcutdir tests/layers tests/layers

test-torch: .venvs/torch-backend/.installed
	KERAS_BACKEND=torch .venvs/torch-backend/bin/pytest -n 2 --confcutdir tests/layers tests/layers

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m experiments.readme --check

readme: install
	$(BIN)/python -m experiments.readme

reproduce: install
	$(BIN)/python -m experiments.reproduce --scale $(SCALE) --seeds $(SEEDS) $(ARGS)

tune: install
	$(BIN)/python -m experiments.tune --scale $(SCALE) $(ARGS)

ablations: install
	$(BIN)/python -m experiments.ablations --scale $(SCALE) --seeds $(SEEDS) $(ARGS)

robustness: install
	$(BIN)/python -m experiments.robustness $(ARGS)

parity: install .venvs/addons/.installed .venvs/torch/.installed
	$(BIN)/python -m experiments.benchmarks.parity

bench: install .venvs/addons/.installed
	$(BIN)/python -m experiments.benchmarks $(ARGS)

tensorboard: install
	$(BIN)/tensorboard --logdir "$(LOGDIR)" --host 127.0.0.1

# Peers and Keras's other backends each live apart.
vpath %.txt experiments/benchmarks/environments tests/environments
.venvs/%/.installed: %.txt
	$(if $(filter addons,$*),$(ADDONS_PYTHON),$(PYTHON)) -m venv .venvs/$*
	.venvs/$*/bin/pip install --quiet -r $<
	touch $@
