"""Turns a trained model into a bundle with an ONNX graph, checks that graph, and promotes it."""
