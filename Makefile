PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
DEMO := fixtures/demo/deploy.prototxt fixtures/demo/weights.caffemodel
# Its own pins would downgrade NumPy, so requirements-dev.txt has what it imports.
SCORES_ORACLE := pysodmetrics==1.6.2

.PHONY: demo test gpu-check lint benchmark schema example wheel-check

demo: $(READY)
	$(BIN)/caffe2torch convert $(DEMO) --mean 103.939,116.779,123.68 -o build/demo
	$(BIN)/caffe2torch verify $(DEMO) --model build/demo
	$(BIN)/caffe2torch run build/demo fixtures/demo/images -o build/maps \
		--overlay --masks fixtures/demo/masks

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto

# DEVICE is cuda, cuda:1, cpu or mock. CASES holds further folders of recorded cases.
gpu-check: $(READY)
	$(BIN)/pytest -q --device $(or $(DEVICE),cuda) \
		$(addprefix --cases=,fixtures/cases fixtures/solvers $(CASES))

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# NETS holds pairs of a prototxt and a caffemodel. Default: the demo.
benchmark: $(READY)
	$(BIN)/python benchmarks/inference.py $(NETS) $(if $(CAFFE),--caffe-python $(CAFFE))
	$(BIN)/python benchmarks/commands.py $(NETS)
	$(BIN)/python benchmarks/run_images.py
	$(BIN)/python benchmarks/evaluate.py

schema: $(READY)
	$(BIN)/python -m grpc_tools.protoc -Iproto \
		--descriptor_set_out=caffe2torch/formats/schema.binpb caffe_schema.proto

example: $(READY)
	$(BIN)/caffe2torch convert $(DEMO) -o build/example --force
	cp build/example/model.py docs/example/model.py

wheel-check: $(READY)
	bash .ci/check-install $(BIN)/python

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	$(BIN)/pip install --quiet --no-deps $(SCORES_ORACLE)
	touch $@
