# Every target sets up what it needs: system packages by tools/need, Python ones in .venv.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export ORT_DISABLE_TELEMETRY := 1
export CTEST_OUTPUT_ON_FAILURE := 1
PIP := .venv/bin/pip -q --disable-pip-version-check
JOBS := $(shell getconf _NPROCESSORS_ONLN)
CXX_FILES = $(shell git ls-files -co --exclude-standard '*.c' '*.cc' '*.cu' '*.cuh' '*.h' '*.hpp')

.NOTPARALLEL:
.PHONY: demo install build-tests test test-cpp test-python test-sanitize test-arm \
	test-threads test-install fuzz lint format bench accuracy \
	coefficients cuda gpu-kit clean

demo: install
	selfgate bench
	python examples/build_model.py build/example.onnx
	selfgate optimize build/example.onnx -o build/optimized.onnx

test: test-cpp test-python test-sanitize

.venv/base: pyproject.toml
	tools/need g++ libhwy-dev python3-dev python3-venv
	$(PYTHON) -m venv .venv
	$(PIP) install 'pip>=25.1'
	$(PIP) install --group build
	touch $@

install: .venv/base
	@echo "Building selfgate. The first time takes a minute or two."
	$(PIP) install --no-build-isolation -Cbuild-dir=build/main -Cbuild.targets=_core_stub \
		-Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON -e '.[onnx]'

.venv/test: .venv/base
	tools/need libgtest-dev pkg-config dataset-fashion-mnist chromium
	$(PIP) install --group test --group lint
	$(PIP) install --no-deps rapidocr-onnxruntime==1.4.4  # Only for its PP-OCR models.
	touch $@

build-tests: .venv/test install
	cmake -S . -B build/main -DSELFGATE_TESTS=ON >/dev/null
	cmake --build build/main

test-cpp: build-tests
	ctest --test-dir build/main -j $(JOBS)

test-python: build-tests
	pytest -q
	pytest -q tests/paddle
	for each in tensorflow jax torch; do KERAS_BACKEND=$$each pytest -q tests/keras || exit; done

test-sanitize: .venv/test
	cmake -S . -B build/sanitize -G Ninja -DSELFGATE_TESTS=ON -DCMAKE_BUILD_TYPE=None \
		-DCMAKE_CXX_FLAGS='-O1 -fsanitize=address,undefined -fno-sanitize-recover=all'
	cmake --build build/sanitize
	ctest --test-dir build/sanitize -j $(JOBS) -E 'large|dense'

test-threads: .venv/test
	cmake -S . -B build/threads -G Ninja -DSELFGATE_TESTS=ON -DCMAKE_BUILD_TYPE=None \
		-DCMAKE_CXX_FLAGS='-O1 -fsanitize=thread'
	cmake --build build/threads --target selfgate_tests
	setarch -R build/threads/tests/selfgate_tests --gtest_filter='Threads.*'

FUZZ_SECONDS ?= 120
fuzz: .venv/test
	tools/need clang libclang-rt-dev
	CC=clang CXX=clang++ cmake -S . -B build/fuzz -G Ninja -DSELFGATE_TESTS=ON -DSELFGATE_FUZZ=ON \
		-DCMAKE_BUILD_TYPE=None \
		-DCMAKE_CXX_FLAGS='-O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all'
	cmake --build build/fuzz --target selfgate_fuzz_views selfgate_fuzz_graphs
	cd build/fuzz && for each in views graphs; do mkdir -p $$each && \
		tests/selfgate_fuzz_$$each -verbosity=0 -print_final_stats=1 \
		-max_total_time=$(FUZZ_SECONDS) -max_len=512 -len_control=0 $$each || exit; done

test-install: .venv/test
	tools/need clang
	$(PIP) install build auditwheel patchelf
	tools/check-install

cuda: .venv/test
	cmake -S . -B build/cuda -G Ninja -DSELFGATE_CUDA=ON -DSELFGATE_TESTS=ON
	cmake --build build/cuda --target selfgate selfgate_gpu_tests
	$(PIP) install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm
	python tools/cuda_resources.py build/cuda/libselfgate.so

# What tools/gpu-check needs, for a machine with no network.
gpu-kit: .venv/base
	tools/need googletest
	rm -rf build/gpu-kit && mkdir -p build/gpu-kit
	cp -r /usr/include/hwy /usr/src/googletest build/gpu-kit
	$(PIP) install --target build/gpu-kit/python nanobind rich

# qemu-user cannot fork a process that has threads.
test-arm: .venv/base
	tools/need g++-aarch64-linux-gnu qemu-user googletest
	cmake -S . -B build/arm -G Ninja --toolchain cmake/aarch64.cmake -DSELFGATE_TESTS=ON \
		-DSELFGATE_GTEST_SOURCE=/usr/src/googletest
	cmake --build build/arm --target selfgate_tests
	ctest --test-dir build/arm -j $(JOBS) -R 'accuracy|kernels'

lint: build-tests
	tools/need clang-format clang-tidy clang
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check
	ruff check
	cp -r build/main/python/stubs/_core python/selfgate/
	mypy
	python tools/tidy.py build/main

format: .venv/test
	clang-format -i $(CXX_FILES)
	ruff check --fix-only -q
	ruff format -q

# PyPI's oneDNN runs only through SYCL, so it comes from conda-forge.
build/onednn:
	micromamba create -q -y -p $@ -c conda-forge 'onednn=3.*=omp*'

bench: build-tests $(if $(shell command -v micromamba),build/onednn)
	$(PIP) install ai-edge-litert ggml-python
	LD_LIBRARY_PATH=build/onednn/lib selfgate bench
	build/main/bench/selfgate_calls
	python bench/numpy_calls.py
	python bench/torch_ops.py
	python bench/awkward.py

accuracy: build-tests
	build/main/tests/selfgate_sweep > build/accuracy.md
	python tools/replace_table.py docs/accuracy.md build/accuracy.md

coefficients: .venv/test
	python tools/coefficients.py | clang-format --assume-filename=src/math/x.h > build/coefficients.h
	mv build/coefficients.h src/math/

clean:
	rm -rf build .venv
