"""Policies as ONNX graphs, for use without this package."""
