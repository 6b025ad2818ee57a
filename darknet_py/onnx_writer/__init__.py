"""Graphs as ONNX nodes, for the ONNX Runtime engine and for export."""
