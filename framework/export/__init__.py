"""From a graph to an ONNX file. Its modules need the package onnx, so they are imported only by an export."""
