"""The ONNX Runtime providers, and how each shares buffers with OpenGL."""
