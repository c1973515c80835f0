# Everything builds in the release profile, so that Wasmtime is compiled only once.
CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
WASM := wasm32-wasip2
EXAMPLES := $(basename $(notdir $(wildcard guest/examples/*)))
LOCKGATE := $(TARGET)/release/lockgate
PYTHON ?= python3
VENV := $(TARGET)/venv
# `MPI=1` builds in `--node mpi`, which needs an MPI and libclang.
FEATURES = $(if $(filter 1,$(MPI)),--features lockgate-tests/mpi)

ARM := aarch64-unknown-linux-gnu
ARM_FLAGS := --locked --config tests/kernels/aarch64.toml --target $(ARM) \
	--manifest-path host/Cargo.toml --no-default-features --features cli

.PHONY: python test-python test-aarch64 check-aarch64 build host guests test-guests wasm-target demo test lint baselines bench soak

build: host guests

host:
	$(CARGO) build --release --locked $(FEATURES) --bin lockgate

guests: wasm-target
	$(CARGO) build --release --locked --target $(WASM) -p lockgate-guest --examples
	@mkdir -p "$(TARGET)/guests"
	@cp -u $(EXAMPLES:%="$(TARGET)/$(WASM)/release/examples/%.wasm") "$(TARGET)/guests"

test-guests: wasm-target $(TARGET)/native/file_calls \
	$(patsubst %,$(TARGET)/wasm32-wasip1/%.wasm,files_p1 file_calls_p1 file_calls_adapted)
	$(CARGO) build --release --locked --target $(WASM) -p lockgate-test-guests
	$(CARGO) build --release --locked --target $(WASM) -p lockgate-test-guests --features ported --bin ported

# The test guests that use only `std` are also built as preview 1 modules, as such modules within
# Wasmtime's adapter, and natively.
$(TARGET)/wasm32-wasip1/%_p1.wasm: tests/guests/src/bin/%.rs | module-target
	$(RUSTC_ALONE) --target wasm32-wasip1

$(TARGET)/wasm32-wasip1/%_adapted.wasm: tests/guests/src/bin/%.rs | module-target
	$(RUSTC_ALONE) --target wasm32-wasip1 -Clinker=wasm-component-ld -Clinker-flavor=wasm-ld

$(TARGET)/native/%: tests/guests/src/bin/%.rs
	$(RUSTC_ALONE)

RUSTC_ALONE = mkdir -p "$(@D)" && rustc --edition 2024 -O -Cstrip=debuginfo -o "$@" $<

.PHONY: module-target
module-target:
	@test -d "$$(rustc --print target-libdir --target wasm32-wasip1)" || rustup target add wasm32-wasip1

wasm-target:
	@test -d "$$(rustc --print target-libdir --target $(WASM))" || rustup target add $(WASM)

demo: build
	@./demo.sh "$(TARGET)"

test: export LOCKGATE_TEST_SKIPPED := $(abspath $(TARGET))/skipped-tests
test: build test-guests test-python
	@: > "$$LOCKGATE_TEST_SKIPPED"
	$(CARGO) test --release --locked $(FEATURES) --config tests/quick.toml --no-fail-fast
	$(CARGO) test --release --locked --doc -p lockgate-guest --features serde
	$(CARGO) test --release --locked --doc --target $(WASM) -p lockgate-test-guests --features ported \
		--config 'target.$(WASM).runner=["$(LOCKGATE)", "run"]'
	@sort -u "$$LOCKGATE_TEST_SKIPPED" | awk '{ print; count += !seen[$$2]++ } END { \
		print "Tests skipped in whole or in part: " count + 0 "."; \
		if (count) print "To run them, use .ci/run as root: it installs what they need. See docs/architecture.md." }'

# Installs the Python package in a virtualenv of its own. The extra feature is for sharing one build
# of the library with the rest.
python: $(VENV)/ready
	"$(VENV)/bin/pip" install --quiet --force-reinstall --no-deps . --config-settings \
		maturin.build-args="--features=lockgate-tests$(if $(FEATURES),/mpi)"

$(VENV)/ready: host/python/tests/requirements.txt
	$(PYTHON) -m venv "$(VENV)"
	"$(VENV)/bin/pip" install --quiet --requirement $<
	@touch "$@"

test-python: guests test-guests python
	"$(VENV)/bin/pytest" --quiet

# Runs the boundary cases on Debian's arm64 kernel, under emulation: see docs/security.md.
test-aarch64: guests
	rustup target add $(ARM)
	$(CARGO) build $(ARM_FLAGS) --profile emulated --bin lockgate
	tests/kernels/fetch.sh arm64 "$(TARGET)/arm64"
	tests/kernels/boot.sh arm64 "$(TARGET)/arm64" "$(TARGET)/$(ARM)/emulated/lockgate" "$(TARGET)"

# It leaves out the `http` feature, so it checks that build too.
check-aarch64:
	rustup target add $(ARM)
	$(CARGO) check $(ARM_FLAGS)

lint: wasm-target
	$(CARGO) fmt --all --check
	$(CARGO) clippy --release --locked --all-targets -- -D warnings
	$(CARGO) clippy --release --locked -p lockgate-python --features lockgate-tests -- -D warnings
	$(if $(FEATURES),$(CARGO) clippy --release --locked $(FEATURES) --all-targets -- -D warnings)
	$(CARGO) clippy --release --locked --all-targets --target $(WASM) \
		-p lockgate-guest -p lockgate-test-guests --all-features -- -D warnings
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	$(CARGO) clippy --manifest-path fuzz/Cargo.toml --locked -- -D warnings

# What some benchmarks compare against: see docs/performance.md.
baselines:
	tests/baselines/fetch.sh "$(or $(LOCKGATE_BASELINES),$(TARGET)/baselines)"

# Some benchmarks need MPI, so they run wherever one is installed. The rest use the default command.
bench: MPI ?= $(if $(shell command -v mpicc),1)
bench: guests test-guests python
	$(CARGO) build --release --locked $(FEATURES) --bins
	$(if $(FEATURES),cp "$(LOCKGATE)" "$(LOCKGATE)-mpi")
	$(CARGO) build --release --locked --bin lockgate
	"$(TARGET)/release/bench" $(ARGS)

soak: guests test-guests
	$(CARGO) build --release --locked $(FEATURES) --bins
	"$(TARGET)/release/soak" $(ARGS)
