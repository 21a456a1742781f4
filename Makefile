VERSION := $(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint requirements/tested.txt
# The first interpreter of that version: on the PATH, or managed by uv or pyenv.
CANDIDATES = python$(VERSION) python3 python \
	"$$(uv python find --no-project $(VERSION) 2>/dev/null)" \
	"$$(pyenv prefix $(VERSION) 2>/dev/null)/bin/python"
HAS_VERSION = -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null
PYTHON ?= $(shell for p in $(CANDIDATES); do "$$p" $(HAS_VERSION) && echo "$$p" && break; done)
DEMO := work_dirs/demo
SHOTS := 240
EPOCHS := 5
OPTIONS :=
TURNS := 10
MMPST_REAL_DATA ?= ../shared/real
MAST := work_dirs/mast
MAST_FRAMES := 300000
MAST_PLANNED = $(foreach shot,23341 30430 30462,$(MMPST_REAL_DATA)/mast/equilibrium_$(shot).json)

.PHONY: install demo example-mast test lint gpu-check
install: .venv/.installed

.venv/.created: .python-version
	@"$(PYTHON)" $(HAS_VERSION) || { echo "error: mmpst needs Python $(VERSION); install it with \
	'uv python install $(VERSION)' or from python.org, or pass PYTHON=/path/to/python$(VERSION)." >&2; exit 1; }
	@test ! -e .venv || $(BIN)/python $(HAS_VERSION) || { echo "error: .venv is not of Python \
	$(VERSION); delete or rename it, and run make again." >&2; exit 1; }
	"$(PYTHON)" -m venv .venv
	touch $@

.venv/.installed: .venv/.created pyproject.toml $(wildcard requirements/*.txt)
	$(PIP) --editable '.[mmdeploy]'
# requirements/mmdeploy.txt says why its dependencies are not resolved.
	$(PIP) --no-deps 'mmdeploy==1.3.1; platform_machine == "x86_64" and sys_platform == "linux"'
# mmcv and mmengine pull in OpenCV's GUI build, which needs libGL. The headless one goes on top.
	$(PIP) --force-reinstall --no-deps opencv-python-headless
	touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP) --editable '.[dev,formats,pylon,tensorboard,tensorrt-rtx,timm]'
	touch $@

demo: install
	rm -rf $(DEMO)
	$(BIN)/mmpst simulate $(DEMO)/data --shots $(SHOTS)
	$(BIN)/mmpst train pst_nano --init pst_nano --data $(DEMO)/data --work-dir $(DEMO)/run --epochs $(EPOCHS) $(OPTIONS)
	$(BIN)/mmpst export $(DEMO)/run --out $(DEMO)/bundle
	$(BIN)/mmpst predict $(DEMO)/bundle $(DEMO)/data/sim00001 --out $(DEMO)/sim00001.csv
	$(BIN)/mmpst export $(DEMO)/run --out $(DEMO)/bundle_1080p --camera 1920x1080:BayerGB8
	$(BIN)/mmpst benchmark latency --bundle $(DEMO)/bundle_1080p --turns $(TURNS)
	$(BIN)/mmpst test $(DEMO)/run --picture $(DEMO)/boundaries.png
	$(BIN)/mmpst report $(DEMO)/bundle $(DEMO)/data --out $(DEMO)/report.html

gpu-check: install
	$(BIN)/mmpst benchmark gpu $(if $(BUNDLE),"$(BUNDLE)")

# docs/scenarios.md says where these files are published. The GIF holds no times, so the second
# command replaces those of the import.
example-mast: install
	@test -f $(MMPST_REAL_DATA)/camera/mast_visible.gif || { echo "error: $(MMPST_REAL_DATA): has \
	no MAST files; set MMPST_REAL_DATA to their directory, as docs/scenarios.md describes." >&2; exit 1; }
	rm -rf $(MAST)/data $(MAST)/run
	$(BIN)/mmpst import $(MMPST_REAL_DATA)/camera/mast_visible.gif --shot 30420 --fps 250 --start 0.022 \
		--labels $(MMPST_REAL_DATA)/mast/equilibrium_30420.json --out $(MAST)/data
	cp $(MMPST_REAL_DATA)/mast/frames_30420.csv $(MAST)/data/30420/frames.csv
	$(BIN)/mmpst train pst_nano --data $(MAST)/data --equilibria $(MAST_PLANNED) \
		--work-dir $(MAST)/run --cfg-options train_cfg.frames=$(MAST_FRAMES)
	$(BIN)/mmpst export $(MAST)/run --out $(MAST)/bundle
	$(BIN)/mmpst predict $(MAST)/bundle $(MAST)/data/30420 --out $(MAST)/30420.csv --video $(MAST)/30420.mp4

test: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 30

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
