PYTHON ?= python3
TOOLS := .tox/.tools
BIN := $(TOOLS)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
TOX := $(BIN)/python -m tox

.PHONY: demo test test-all clean

demo: $(TOOLS)/ready
	$(TOX) run -q -e demo

test: $(TOOLS)/ready
	$(TOX) run -e checks

test-all: $(TOOLS)/ready
	$(TOX) run -e checks,plugins,frameworks,browser

clean:
	rm -rf .tox dist torchperf-report

$(TOOLS)/ready:
	$(PYTHON) -m venv $(TOOLS)
	$(BIN)/python -m pip install --quiet "tox>=4.23"
	touch $@
