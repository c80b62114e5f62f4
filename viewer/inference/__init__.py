"""Style files, their ONNX graphs and sessions, and the backends that run them."""
