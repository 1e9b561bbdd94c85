"""The C interface of tf_ops/cuda/kernels.h, on contiguous arrays of any library. It needs no TensorFlow.

Shapes use B for the batch size, N for the point count, K for the neighbor count and H for the position features' width.
"""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from ctypes import c_bool, c_float, c_int, c_void_p
from pathlib import Path
from typing import Any

Array = Any
SLOPE = 0.2
EPSILON = 1e-6
_AllocateCallback = ctypes.CFUNCTYPE(c_void_p, c_void_p, ctypes.c_size_t)


def _define_structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


_LaunchContext = _define_structure(stream=c_void_p, allocate=_AllocateCallback, allocator=c_void_p, allow_tf32=c_bool)
_Graph = _define_structure(batch_size=c_int, point_count=c_int, k=c_int, neighbors=c_void_p)
_MaxPool = _define_structure(graph=_Graph, sample_count=c_int, width=c_int, sampled_indices=c_void_p, x=c_void_p)
_Positions = _define_structure(
    graph=_Graph, xyz=c_void_p, depth=c_int, width=c_int, first_layer=c_void_p, second_layer=c_void_p, slope=c_float
)
_Pooling = _define_structure(positions=_Positions, features=c_void_p, feature_scores=c_void_p, score_kernel=c_void_p)
_BatchNorm = _define_structure(
    row_count=c_int,
    width=c_int,
    x=c_void_p,
    gamma=c_void_p,
    beta=c_void_p,
    residual=c_void_p,
    epsilon=c_float,
    slope=c_float,
)


class CudaKernels:
    """Calls the kernels. Each method has the name and the arguments of a TensorFlow op.

    A gradient takes its op's inputs, then the op's outputs, then the gradient of the output. Every method raises
    RuntimeError if the kernel reports an error.

    Args:
        library_path: The shared library of the kernels.
        allocate: Returns an uninitialized array, given its shape and the name of its dtype.
        get_address: Returns the address of an array's memory.
        get_stream: Returns the handle of the stream to use. None is the default stream.
        is_tf32_allowed: Returns whether matrix products may use TF32.
    """

    def __init__(
        self,
        library_path: Path,
        allocate: Callable[[Sequence[int], str], Array],
        get_address: Callable[[Array], int],
        get_stream: Callable[[], int | None] = lambda: None,
        is_tf32_allowed: Callable[[], bool] = lambda: False,
    ):
        self.library = ctypes.CDLL(str(library_path))
        self.allocate = allocate
        self.get_address = get_address
        self.get_stream = get_stream
        self.is_tf32_allowed = is_tf32_allowed
        self._temporaries: list[Array] = []
        self._allocate_callback = _AllocateCallback(self._allocate_temporary)

    def knn(self, support: Array, queries: Array, k: int) -> Array:
        """Return the indices (B, M, k) of the points in `support` (B, N, 3) nearest to `queries` (B, M, 3)."""
        neighbors = self.allocate((*queries.shape[:2], k), "int32")
        self._call_kernel("knn", support, queries, *support.shape[:2], queries.shape[1], k, neighbors)
        return neighbors

    def max_pool(self, x: Array, neighbors: Array, sampled_indices: Array) -> Array:
        """Return the maxima (B, M, C) of `x` (B, N, C) over the `neighbors` (B, N, K) of `sampled_indices` (B, M)."""
        y = self.allocate((*sampled_indices.shape, x.shape[2]), "float32")
        self._call_kernel("max_pool", self._describe_max_pool(x, neighbors, sampled_indices), y)
        return y

    def max_pool_grad(self, x: Array, neighbors: Array, sampled_indices: Array, y: Array, dy: Array) -> Array:
        """Return the gradient of `x`."""
        [dx] = self._allocate_like([x])
        self._call_kernel("max_pool_grad", self._describe_max_pool(x, neighbors, sampled_indices), y, dy, dx)
        return dx

    def position_moments(self, xyz: Array, neighbors: Array, layers: Sequence[Array]) -> list[Array]:
        """Return the mean (H,) and covariance (H, H) of the position code after 0 to 2 `layers`."""
        positions = self._describe_positions(xyz, neighbors, layers)
        moments = [self.allocate([positions.width] * rank, "float32") for rank in (1, 2)]
        self._call_kernel("position_moments", positions, *moments)
        return moments

    def position_moments_grad(
        self, xyz: Array, neighbors: Array, layers: Sequence[Array], affine: Array
    ) -> list[Array]:
        """Return the gradients of `layers`. `affine` (H + 1, H) maps an edge's features to their gradient."""
        dlayers = self._allocate_like(layers)
        positions = self._describe_positions(xyz, neighbors, layers)
        self._call_kernel("position_moments_grad", positions, affine, *_pad_to_pair(dlayers))
        return dlayers

    def attentive_pool(self, xyz: Array, neighbors: Array, layers: Sequence[Array], inputs: Sequence[Array]) -> Array:
        """Return (B, N, 2H). `inputs` are the features (B, N, H), their scores (B, N, 2H) and a kernel (H, 2H)."""
        [y] = self._allocate_like(inputs[1:2])
        self._call_kernel("attentive_pool", self._describe_pooling(xyz, neighbors, layers, inputs), y)
        return y

    def attentive_pool_grad(
        self, xyz: Array, neighbors: Array, layers: Sequence[Array], inputs: Sequence[Array], y: Array, dy: Array
    ) -> list[Array]:
        """Return the gradients of `layers`, then those of `inputs`."""
        pooling = self._describe_pooling(xyz, neighbors, layers, inputs)
        dlayers = self._allocate_like(layers)
        dinputs = self._allocate_like(inputs)
        self._call_kernel("attentive_pool_grad", pooling, y, dy, *_pad_to_pair(dlayers), *dinputs)
        return [*dlayers, *dinputs]

    def batch_norm(self, inputs: Sequence[Array], slope: float) -> list[Array]:
        """Return y, the mean and the variance. `inputs` are x (B, N, C), gamma, beta and optionally a residual."""
        outputs = self._allocate_like(inputs[:3])
        self._call_kernel("batch_norm", self._describe_batch_norm(inputs, slope), *outputs)
        return outputs

    def batch_norm_grad(
        self, inputs: Sequence[Array], slope: float, mean: Array, variance: Array, dy: Array
    ) -> list[Array]:
        """Return the gradients of `inputs`."""
        dinputs = self._allocate_like(inputs)
        norm = self._describe_batch_norm(inputs, slope)
        self._call_kernel("batch_norm_grad", norm, mean, variance, dy, *dinputs[:2], *_pad_to_pair(dinputs[2:]))
        return dinputs

    def _allocate_like(self, arrays: Sequence[Array]) -> list[Array]:
        return [self.allocate(array.shape, "float32") for array in arrays]

    def _allocate_temporary(self, _allocator: int, byte_count: int) -> int:
        self._temporaries.append(self.allocate([byte_count], "uint8"))
        return self.get_address(self._temporaries[-1])

    def _describe_max_pool(self, x: Array, neighbors: Array, sampled_indices: Array) -> Any:
        graph = _Graph(*neighbors.shape, self.get_address(neighbors))
        addresses = map(self.get_address, [sampled_indices, x])
        return _MaxPool(graph, sampled_indices.shape[1], x.shape[2], *addresses)

    def _describe_positions(self, xyz: Array, neighbors: Array, layers: Sequence[Array]) -> Any:
        graph = _Graph(*neighbors.shape, self.get_address(neighbors))
        width = layers[0].shape[1] if layers else 7
        layer_addresses = _pad_to_pair(map(self.get_address, layers))
        return _Positions(graph, self.get_address(xyz), len(layers), width, *layer_addresses, SLOPE)

    def _describe_pooling(self, xyz: Array, neighbors: Array, layers: Sequence[Array], inputs: Sequence[Array]) -> Any:
        return _Pooling(self._describe_positions(xyz, neighbors, layers), *map(self.get_address, inputs))

    def _describe_batch_norm(self, inputs: Sequence[Array], slope: float) -> Any:
        batch_size, point_count, width = inputs[0].shape
        addresses = [*map(self.get_address, inputs), None][:4]
        return _BatchNorm(batch_size * point_count, width, *addresses, EPSILON, slope)

    def _convert_argument(self, value: Any) -> Any:
        if isinstance(value, ctypes.Structure):
            return ctypes.byref(value)
        return value if value is None or isinstance(value, int) else c_void_p(self.get_address(value))

    def _call_kernel(self, name: str, *arguments: Any) -> None:
        function = getattr(self.library, f"randla_{name}")
        function.restype = ctypes.c_char_p
        context = _LaunchContext(self.get_stream(), self._allocate_callback, None, self.is_tf32_allowed())
        error = function(*map(self._convert_argument, [context, *arguments]))
        self._temporaries.clear()
        if error:
            raise RuntimeError(f"{name}: {error.decode()}")


def _pad_to_pair(items: Iterable[Any]) -> list[Any]:
    return [*items, None, None][:2]
