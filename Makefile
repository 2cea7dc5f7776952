PYTHON ?= python3
BIN := .venv/bin
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
APT := $(if $(filter 0,$(shell id -u)),,sudo) apt-get -qq

# Modules are compiled as they are first used, which is a minute less than compiling all of torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-pdal test-wheel test-windows docs benchmark

demo: .venv/base
	$(BIN)/pc3d demo --overwrite

test: .venv/base
	$(MAKE) --jobs 2 .venv/dev test-wheel
	$(MAKE) --jobs 2 test-pdal lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mkdocs build

test-wheel:
	$(PYTHON) tools/check_install.py

# PDAL has no wheel, so its tests run in an environment from conda-forge.
ifneq ($(CONDA)$(CI),)
test-pdal: .venv/pdal/ready
	.venv/pdal/bin/python -c 'import pdal'
	PROJ_DATA=$(CURDIR)/.venv/pdal/share/proj .venv/pdal/bin/python -m pytest -q tests/io/test_pdal.py
else
test-pdal:
	@echo "Skipping the PDAL tests: they need micromamba, mamba or conda."
endif

# The tests of files, surveys and commands, with Windows' Python under Wine. They are slow,
# so the tests that kill and restart Dask's processes against a deadline are left out.
WINDOWS_TESTS ?= tests/io tests/engine tests/cli tests/jobs tests/reporting/test_report.py \
	tests/test_released.py tests/test_windows.py -k 'not (test_cluster and killed)'
test-windows: .venv/base
	(command -v wine && command -v x86_64-w64-mingw32-gcc) >/dev/null || ($(APT) update && \
		$(APT) install -y --no-install-recommends wine wine64 gcc-mingw-w64-x86-64-win32)
	$(BIN)/python tools/wine.py -u -m pytest -q -rfEs $(WINDOWS_TESTS)

docs: .venv/docs
	$(BIN)/python tools/reference.py
	$(BIN)/mkdocs build
	@echo "Open site/index.html in a web browser."

benchmark: .venv/base
	$(BIN)/python tools/benchmark.py

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/docs: .venv/base
	$(BIN)/pip install --quiet --no-compile --editable '.[docs]'
	touch $@

# torch goes first: it pins the CUDA libraries, and an older pip cannot back out of newer ones.
# The tests of `report` and `view` need Chromium and Xvfb, and skip without them except in CI.
.venv/dev: .venv/base
	$(BIN)/pip install --quiet --no-compile --editable '.[learn]'
	$(BIN)/pip install --quiet --no-compile --editable '.[dev,docs,learn,dask,open3d]'
	$(BIN)/python -c 'import open3d' 2>/dev/null || \
		($(APT) update && $(APT) install -y libusb-1.0-0 libegl1 libgl1 libgomp1)
	(command -v chromium && command -v xvfb-run) >/dev/null || ! command -v apt-get >/dev/null || \
		($(APT) update && $(APT) install -y chromium xvfb xauth libgl1-mesa-dri libglx-mesa0)
	touch $@

.venv/pdal/ready: .venv/base
	rm -rf .venv/pdal
	$(or $(CONDA),micromamba) create --yes --quiet --prefix $(CURDIR)/.venv/pdal \
		--override-channels --channel conda-forge python=3.11 pip python-pdal libpdal-e57
	.venv/pdal/bin/python -m pip install --quiet --no-compile --editable . pytest
	touch $@
