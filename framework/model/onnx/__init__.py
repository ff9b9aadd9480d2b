"""`Model.export_onnx`: which graph to write, for which inputs. `framework.onnx` writes it."""

from framework.model.onnx.file import Options, export

__all__ = ["Options", "export"]
