"""The graph, written straight to ONNX and run by ONNX Runtime."""

from collections.abc import Sequence

import numpy as np
import onnxruntime

from darknet_py.engines.base import Engine, Frozen, State, split_state
from darknet_py.graph import Value
from darknet_py.graph.passes import decompose_activations
from darknet_py.onnx_writer.graph import OnnxGraph
from darknet_py.onnx_writer.messages import element_type, make_tensor_info
from darknet_py.support.arrays import Array
from darknet_py.support.cores import allowed_cores

# Shape inference reads small constants, so they stay inside the model.
_LARGEST_INLINE = 1024


class Session:
    """Computes `outputs` from `inputs`, at any batch size.

    With `quick_start` the weights are inputs of each run. ONNX Runtime then neither copies nor reorders them, which
    saves more time than one run loses, and half the memory.
    """

    def __init__(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        threads: int,
        *,
        spin: bool = True,
        quick_start: bool = False,
    ) -> None:
        graph = OnnxGraph()
        self._input_names = [f"input{index}" for index in range(len(inputs))]
        for value, name in zip(inputs, self._input_names, strict=True):
            graph.add_input(value, name)
        # ONNX Runtime's Softplus is slower than the seven steps of our formula for mish together.
        for index, value in enumerate(decompose_activations(outputs, inputs, lambda name: name == "mish")):
            graph.add_output(graph.tensor(value), f"output{index}", ("batch", *value.shape[1:]))
        weights = graph.take_arrays(_LARGEST_INLINE)
        model = graph.model()

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(threads, allowed_cores())  # More would spin in each other's way.
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
        self._weights = weights if quick_start else {}
        if quick_start:
            model.graph.input.extend(make_tensor_info(name, a.shape, a.dtype) for name, a in weights.items())
        else:
            for name, a in weights.items():
                stub = model.graph.initializer.add(name=name, data_type=element_type(a.dtype), dims=a.shape)
                stub.data_location = stub.EXTERNAL
                stub.external_data.add(key="location", value=name)
            tensors = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
            options.add_external_initializers(list(weights), tensors)
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def __call__(self, *inputs: Array) -> list[Array]:
        return list(self._session.run(None, dict(zip(self._input_names, inputs, strict=True)) | self._weights))


class OnnxEngine(Engine):
    def __init__(self, graph: Frozen, threads: int, quick_start: bool = False) -> None:
        self.name, self.threads = "quick" if quick_start else "onnx", threads
        self._session = Session(graph.inputs, graph.outputs, threads, quick_start=quick_start)
        self._state_shapes = [value.shape[1:] for value in graph.inputs[1:]]

    def forward(self, x: Array, state: State | None = None) -> tuple[list[Array], State]:
        state = state or [np.zeros((len(x), *shape), np.float32) for shape in self._state_shapes]
        return split_state(self._session(x, *state), len(state))
