# Each target installs what it needs (scripts/setup), then drives Meson.
PYTHON ?= /usr/bin/python3
MESON_FLAGS ?=
# Test files run side by side in this many processes. Each needs a user of its own, since the kernel
# counts locked memory by user.
JOBS ?= $(if $(filter 0,$(shell id -u)),2,1)

# $(call build,OPTIONS)
define build
	@if [ -f build/build.ninja ]; then meson configure build $(MESON_FLAGS) $(1) >/dev/null; \
	 else meson setup build $(MESON_FLAGS) $(1); fi
	@ninja -C build
endef

.PHONY: all demo check test guest test-vm test-x86-vm test-packages soak fuzz bench clean
.PHONY: test-extra test-sanitizers test-asan test-tsan

all:
	@scripts/setup build
	$(call build,-Dcommand=true)

demo: all
	@scripts/setup demo
	@scripts/demo

check:
	@scripts/setup build test
	$(call build,-Dtests=true)
	@$(PYTHON) -m pytest -q -m 'quick and not live' $(TESTS)

test:
	@scripts/setup build demo test
	$(call build,-Dtests=true)
	@$(PYTHON) -m pytest -q -n $(JOBS) --dist loadfile $(TESTS)

test-extra:
	@scripts/setup lint vm
	@scripts/fetch-perfetto
	@scripts/fetch-runtimes
	@test -d viewer/node_modules/speedscope || npm --prefix viewer ci --loglevel=error
	@OWNPERF_EXTRA=1 $(MAKE) --no-print-directory test TESTS='-m extra'

test-sanitizers: test-asan test-tsan

test-asan test-tsan: test-%:
	@scripts/setup build demo test
	@tests/sanitizers/build $*
	@OWNPERF_BUILD=build-$* $(PYTHON) -m pytest -q -n $(JOBS) --dist loadfile $(TESTS)

guest:
	@scripts/setup build test vm
	@tests/vm/build $(MESON_FLAGS)

test-vm: guest
	@OWNPERF_VM=1 $(PYTHON) -m pytest -q tests/vm

test-x86-vm:
	@scripts/setup build demo test x86-vm
	$(call build,-Dtests=true)
	@tests/vm/x86/run root 2 $(TESTS); first=$$?; tests/vm/x86/run nobody 3 $(TESTS) && exit $$first

test-packages:
	@scripts/setup packages
	@OWNPERF_PACKAGES=1 $(MAKE) --no-print-directory test TESTS=tests/install

soak:
	@scripts/setup build test
	$(call build,-Dtests=true)
	@OWNPERF_SOAK=$(or $(SECONDS),600) $(PYTHON) -m pytest -q -s tests/soak

fuzz:
	@scripts/setup build fuzz
	@tests/fuzz/run $(or $(SECONDS),60) $(TARGET)

bench:
	@scripts/setup build demo bench bench-trace bench-stacks
	$(call build,-Dbench=true)
	@$(PYTHON) bench/run.py $(BENCH)

clean:
	rm -rf build build-*
