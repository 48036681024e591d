PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PACKAGES := cli codegen common hil trainer
DEBIAN_PACKAGES := gcc libc6-dev clang-22 libclang-rt-22-dev llvm-22 clang-format-22 binutils-xtensa-lx106 qemu-user

.PHONY: setup toolchain test lint types demo bench

setup: toolchain .venv/installed

toolchain:
	@scripts/install-debian-packages $(DEBIAN_PACKAGES)

.venv/installed: pyproject.toml .python-version
	@echo "Installing liteemg and its development packages (PyTorch among them, several GB) into .venv"
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

test: setup
	$(BIN)/pytest --numprocesses auto --quiet

lint: setup types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	git ls-files -z '*.c' '*.h' | xargs -0 clang-format-22 --dry-run --Werror

# mypy finds the packages under their installed names through a link to the root.
types:
	@mkdir -p .mypy_cache/root && ln -sfn ../.. .mypy_cache/root/liteemg
	cd .mypy_cache/root && ../../$(BIN)/mypy --config-file ../../pyproject.toml \
		$(addprefix -p liteemg.,$(PACKAGES))

# `make bench ONLY=models` runs one part.
bench: setup
	$(BIN)/python -m benchmarks $(ONLY)

demo: setup
	@PATH="$(CURDIR)/$(BIN):$$PATH" scripts/demo
