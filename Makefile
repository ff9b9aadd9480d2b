PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
KERNELS = $(wildcard framework/engine/native/kernels/*)

.PHONY: lasagne mozi deepy demo docs quick test test-all test-sanitized test-arm lint pytest bench bench-gpu

demo: $(VENV)/.demo
	$(BIN)/python examples/digits.py

docs: $(VENV)/.test
	$(BIN)/python tools/build_site.py

# The inner loop, in about two minutes.
quick: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal tests/layers/core tests/costs tests/optimizers/test_rules.py \
		tests/model/test_model.py tests/model/test_prediction.py tests/model/test_saving.py \
		tests/trainers/test_trainer.py tests/trainers/test_guards.py tests/trainers/callbacks

test: lint pytest

test-all:
	THOROUGH=1 $(MAKE) test
	$(MAKE) test-sanitized

# The kernels' tests under AddressSanitizer and UBSan, in this processor's widest vectors. It needs GCC on Linux.
# The C++ runtime is loaded early too, since the sanitizer must find it to follow an exception.
test-sanitized: $(VENV)/.test build/sanitized.so
	SANITIZED_KERNELS=build/sanitized.so ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		$(BIN)/python -m pytest -q --capture=sys tests/engine/native

build/sanitized.so: $(KERNELS) | $(VENV)/.test
	@mkdir -p build
	$(CXX) -std=c++17 -O1 -g1 -march=native -fsanitize=address,undefined -fno-sanitize-recover=all -shared -fPIC \
		-fvisibility=hidden -isystem "$$($(BIN)/python -c 'import jax; print(jax.ffi.include_dir())')" \
		-x c++ framework/engine/native/kernels/all.h -o $@

# The kernels' tests and the demo, on an emulated ARM processor. The script says what it needs.
test-arm: | $(BIN)/python
	PYTHON=$(abspath $(BIN))/python tools/test_on_arm.sh

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python tools/check_docstrings.py

pytest: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal

bench: $(VENV)/.bench
	@mkdir -p build
	$(BIN)/python benchmarks/run.py --predict tiny small mlp cnn lstm transformer mobile embed --latencies --json build/bench.json
	$(BIN)/python benchmarks/chart.py build/bench.json build/bench.png
	$(BIN)/python benchmarks/jobs.py
	$(BIN)/python benchmarks/many.py
	$(BIN)/python benchmarks/starts.py
	$(BIN)/python benchmarks/starts.py --only gpt --blocks 30
	$(BIN)/python benchmarks/level_memory.py
	$(BIN)/python benchmarks/processes.py
	$(BIN)/python benchmarks/online.py
	$(BIN)/python -m framework.compat benchmarks/theano_epochs.py

# The CUDA builds are several GB, so they are installed only where there is a card.
bench-gpu: $(VENV)/.$(if $(shell nvidia-smi -L 2>/dev/null | grep GPU),bench-gpu,demo)
	$(BIN)/python benchmarks/gpu.py

# Lasagne 0.1's own tests, unchanged. Its conftest.py needs a pytest before 9, which is kept apart with it.
lasagne: $(VENV)/.test build/lasagne/Lasagne-0.1
	cd build/lasagne/Lasagne-0.1 && PYTHONPATH=../site PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(abspath $(BIN))/python \
		-m framework.compat -m pytest -q -c /dev/null --rootdir . -p no:cacheprovider --disable-warnings lasagne/tests

build/lasagne/Lasagne-0.1: | $(BIN)/python
	$(BIN)/python -m pip download -q --no-deps --no-binary Lasagne -d build/lasagne Lasagne==0.1
	$(BIN)/python -m pip install -q --no-deps --target build/lasagne/site build/lasagne/Lasagne-0.1.tar.gz
	$(BIN)/python -m pip install -q --target build/lasagne/site mock 'pytest<9'
	tar -xzf build/lasagne/Lasagne-0.1.tar.gz -C build/lasagne

# Three models through each library's own trainer, with the library as it was published, in Python 2.
mozi: build/mozi/mozi-2.0.3
deepy: build/deepy/deepy-0.2.1
mozi deepy:
	cd build/$@ && PYTHONPATH=$(CURDIR):$(<F) $(abspath $(BIN))/python \
		-m framework.compat --python2 $(abspath benchmarks/old_libraries/$@_models.py)

# pip runs a setup.py to learn its version. deepy's imports deepy, so pip's child processes must translate too.
build/mozi/mozi-2.0.3 build/deepy/deepy-0.2.1: | $(VENV)/.test
	$(BIN)/python -m pip install -q --target $(@D)/tools 'setuptools>=70.1'
	PYTHONPATH=$(CURDIR):$(abspath $(@D)/tools):$(abspath benchmarks/old_libraries/installing) $(BIN)/python \
		-m pip download -q --no-deps --no-binary :all: --no-build-isolation --use-pep517 -d $(@D) $(subst -,==,$(@F))
	tar -xzf $@.tar.gz -C $(@D)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# Installs the extra that the stamp is named after, which also builds the native kernels.
$(VENV)/.%: pyproject.toml setup.py $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	@touch $@
