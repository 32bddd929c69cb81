"""The runtimes that a model can be written for. They are data, and reading one needs no onnx."""

from selfgate.targets.reading import Target, built_in, read_target

__all__ = ["Target", "built_in", "read_target"]
