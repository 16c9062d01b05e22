"""Inference with an exported network on ONNX Runtime, without torch."""

import numpy as np
import onnxruntime

from pipelines.classifiers.base import ModelSpec
from pipelines.classifiers.sampling import get_point_sampler
from pipelines.core.errors import InputError
from pipelines.core.kernels import map_in_threads
from pipelines.core.ragged import Windows
from pipelines.core.types import FloatArray

INPUT_NAME = "points"
SAMPLES_PER_TASK = 64
LOG_SEVERITY_FATAL = 4


class OnnxNetwork:
    """An `InferenceModel` that runs a serialized ONNX graph on the CPU."""

    def __init__(self, spec: ModelSpec, graph: bytes) -> None:
        self._spec = spec
        self._sampler = get_point_sampler(spec.name, spec.size)
        options = onnxruntime.SessionOptions()
        # One sample is too little work to split between threads, so samples run in parallel instead.
        options.intra_op_num_threads = 1
        options.log_severity_level = LOG_SEVERITY_FATAL
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions have no narrower common base class.
            raise InputError(f"ONNX Runtime cannot load the network's graph ({error})") from None

    def encode(self, windows: Windows) -> FloatArray:
        return self._sampler.encode(windows, self._sampler.select_features(self._spec.features), self._spec.seed)

    def predict_logits(self, inputs: FloatArray) -> FloatArray:
        def run_task(start: int) -> list[FloatArray]:
            batches_of_one = inputs[start : start + SAMPLES_PER_TASK, None]
            return [self._session.run(None, {INPUT_NAME: batch})[0] for batch in batches_of_one]

        tasks = map_in_threads(run_task, range(0, len(inputs), SAMPLES_PER_TASK))
        return np.concatenate([logits for task in tasks for logits in task])
