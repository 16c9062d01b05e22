"""Export of a torch module to ONNX, through torch.export."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import torch
from torch import Tensor, nn

ONNX_OPSET = 18
IGNORED_LOG_PREFIXES = {
    "torch.onnx._internal.exporter._registration": "torchvision is not installed",
    "onnxscript.optimizer._constant_folding": "Skipping constant folding",
}
"""By logger name. Both are logged as warnings on a successful export, and neither affects the graph's outputs."""


def export_to_onnx(module: nn.Module, sample: Tensor, input_name: str) -> bytes:
    """Return the serialized graph of `module` (on the CPU, in eval mode) for inputs shaped like `sample`."""
    with torch.no_grad(), _filter_exporter_logs():
        program = torch.onnx.export(
            module,
            (sample,),
            input_names=[input_name],
            output_names=["logits"],
            opset_version=ONNX_OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _clear_metadata(model.graph)
    graph: bytes = model.SerializeToString()
    return graph


@contextmanager
def _filter_exporter_logs() -> Iterator[None]:
    def is_relevant(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith(IGNORED_LOG_PREFIXES[record.name])

    loggers = [logging.getLogger(name) for name in IGNORED_LOG_PREFIXES]
    for logger in loggers:
        logger.addFilter(is_relevant)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_relevant)


def _clear_metadata(graph: onnx.GraphProto) -> None:
    """Remove the exporter's annotations, which include stack traces with the absolute paths of source files."""
    for entry in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        entry.ClearField("metadata_props")
        entry.ClearField("doc_string")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _clear_metadata(attribute.g)
