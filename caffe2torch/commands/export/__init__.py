"""`export`: a converted model as ONNX, or back as a caffemodel."""
