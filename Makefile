PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
NODE_TESTS := test/ros test/cli/test_demo.py test/control/test_worker.py test/test_launch.py
# Messages that have no wheel. Without a C++ compiler, the tests that need them are skipped.
INTERFACES := $(if $(shell command -v $(CXX)),$(patsubst %,.venv/%_installed,nav2_msgs map_msgs tf2_msgs))

# This environment brings its own ROS wheels, which must never mix with a sourced ROS.
unexport PYTHONPATH AMENT_PREFIX_PATH LD_LIBRARY_PATH

.PHONY: install demo test lint test-nodes test-training test-library test-control

install: $(INSTALLED)

$(INSTALLED): setup.py constraints.txt $(wildcard beamplan_ros/search/backends/c/*)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --upgrade pip setuptools
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[standalone,arrow,mujoco,test,generators,lint]'
	touch $@

.venv/%_msgs_installed: export AMENT_PREFIX_PATH = $(abspath .venv)
.venv/%_msgs_installed: $(shell find test/interfaces -type f) | $(INSTALLED)
	$(BIN)/cmake -S test/interfaces/$*_msgs -B .venv/build/$*_msgs -Wno-author --log-level=ERROR \
		-DCMAKE_PREFIX_PATH=$$AMENT_PREFIX_PATH -DCMAKE_INSTALL_PREFIX=$$AMENT_PREFIX_PATH \
		-DPython3_EXECUTABLE=$$AMENT_PREFIX_PATH/bin/python
	$(BIN)/cmake --build .venv/build/$*_msgs --target install > /dev/null
	touch $@

demo: $(INSTALLED)
	$(BIN)/beamplan demo --task navigation

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: $(INSTALLED)
	$(MAKE) --jobs 2 --output-sync lint $(INTERFACES)
	$(MAKE) --jobs 2 --output-sync --keep-going test-nodes test-training test-library test-control

# The nodes' tests mostly wait. The others run beside them, and give way whenever a node has work.
# They are in three parts, so that both cores have work until the end.
test-nodes: $(INSTALLED)
	$(BIN)/pytest $(NODE_TESTS)

test-training test-control: test-%: $(INSTALLED)
	nice -n 19 $(BIN)/pytest test/$* $(addprefix --ignore=,$(NODE_TESTS))

test-library: $(INSTALLED)
	nice -n 19 $(BIN)/pytest $(addprefix --ignore=,$(NODE_TESTS) test/training test/control)
