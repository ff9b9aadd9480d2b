"""`Model.export_onnx`: which graph to write, for which inputs. `framework.export` writes it."""

from framework.model.exporting.file import Options, export

__all__ = ["Options", "export"]
