"""Reading, running and writing ONNX files."""
