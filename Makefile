# Everything builds in the release profile, so that Wasmtime is compiled only once.
CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
WASM := wasm32-wasip2
EXAMPLES := $(basename $(notdir $(wildcard guest/examples/*)))
LOCKGATE := $(TARGET)/release/lockgate
# `MPI=1` builds in `--node mpi`, which needs an MPI and libclang.
FEATURES = $(if $(filter 1,$(MPI)),--features lockgate-tests/mpi)

.PHONY: build host guests test-guests wasm-target demo test lint bench soak

build: host guests

host:
	$(CARGO) build --release --locked $(FEATURES) --bin lockgate

guests: wasm-target
	$(CARGO) build --release --locked --target $(WASM) -p lockgate-guest --examples
	@mkdir -p "$(TARGET)/guests"
	@cp -u $(EXAMPLES:%="$(TARGET)/$(WASM)/release/examples/%.wasm") "$(TARGET)/guests"

test-guests: wasm-target
	$(CARGO) build --release --locked --target $(WASM) -p lockgate-test-guests

wasm-target:
	@test -d "$$(rustc --print target-libdir --target $(WASM))" || rustup target add $(WASM)

demo: build
	@mkdir -p "$(TARGET)/demo"
	@cat wit/*.wit | gzip > "$(TARGET)/demo/wit.txt.gz"
	@printf '\n== Two workers count words in plain and gzipped text\n'
	"$(LOCKGATE)" run -w 2 --allow-read docs --allow-read "$(TARGET)/demo" --allow-run 'gzip -dc' \
		"$(TARGET)/guests/wordfreq.wasm" --top 10 docs/*.md "$(TARGET)/demo/wit.txt.gz"
	@printf '\n== The same guest is refused a file that was not granted\n'
	! "$(LOCKGATE)" run --allow-read docs "$(TARGET)/guests/wordfreq.wasm" README.md

test: build test-guests
	$(CARGO) test --release --locked $(FEATURES)
	$(CARGO) test --release --locked --doc -p lockgate-guest
	$(CARGO) test --release --locked --doc --target $(WASM) -p lockgate-test-guests \
		--config 'target.$(WASM).runner=["$(LOCKGATE)", "run"]'

lint: wasm-target
	$(CARGO) fmt --all --check
	$(CARGO) clippy --release --locked --all-targets -- -D warnings
	$(if $(FEATURES),$(CARGO) clippy --release --locked $(FEATURES) --all-targets -- -D warnings)
	$(CARGO) clippy --release --locked --all-targets --target $(WASM) \
		-p lockgate-guest -p lockgate-test-guests -- -D warnings
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	$(CARGO) clippy --manifest-path fuzz/Cargo.toml --locked -- -D warnings

# Two benchmarks compare with native MPI, so they run wherever one is installed.
bench: MPI ?= $(if $(shell command -v mpicc),1)
bench soak: build test-guests
	$(CARGO) build --release --locked $(FEATURES) --bins
	"$(TARGET)/release/$@" $(ARGS)
