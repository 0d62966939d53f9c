"""Doing nothing, running a function, and a linear map."""

import copy
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._record._group import Group
from ..._record._pending import Kind, is_pil, kind_of, plain_array
from ..._run._call import Call
from ...interop._convert import place
from ...interop._dtypes import as_dtype
from ...interop._framework import framework_named, framework_of
from ...interop._gpu import HOST
from ...tv_tensors import TVTensor, wrap
from ._transform import Transform

_SCALARS = (numbers.Number, np.generic, str, bytes, type(None))


class Identity(Transform):
    """Return the sample unchanged.

    Args:
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return inpt

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        return groups if type(self) is Identity else super()._record(groups, call)


class Lambda(Transform):
    """Call a function on each leaf of the sample. It gets real arrays, so fusion stops before it and resumes after it.

    Args:
        lambd: the function.
        *types: the classes of the leaves to call it on. By default it gets all, except that `batch` and `Loader` leave
            numbers, strings and None alone, since those are labels.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    _transformed_types: tuple[Any, ...] = (object,)
    _has_types = False

    def __init__(self, lambd: Callable[[Any], Any], *types: type, device: Any = None) -> None:
        super().__init__(device=device)
        if not callable(lambd):
            raise TypeError(f"lambd must be a function, got {lambd!r}")
        self.lambd = lambd
        self.types, self._has_types = types or (object,), bool(types)

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | {"types": self.types if self._has_types or self.types != (object,) else ()}

    def _in_a_batch(self) -> Transform:
        if self._has_types or self.types != (object,):
            return self
        careful = copy.copy(self)
        careful._transformed_types = (lambda leaf: not isinstance(leaf, _SCALARS),)
        return careful

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self.lambd(inpt) if isinstance(inpt, self.types) else inpt

    def extra_repr(self) -> str:
        return f"{getattr(self.lambd, '__name__', self.lambd)}, types={[cls.__name__ for cls in self.types]}"


class LinearTransformation(Transform):
    """Compute `(x - mean_vector) @ transformation_matrix` on each flattened image, as whitening does.

    The image is flattened in its own layout, CHW or HWC. Its framework computes the product, so this step is not fused.
    The result has the vector's dtype, or the image's if that is a wider float.

    Args:
        transformation_matrix: a (D, D) array, where D is the number of values in an image.
        mean_vector: a (D,) array.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    _transformed_types = (lambda leaf: kind_of(leaf) in (Kind.IMAGE, Kind.ARRAY),)

    def __init__(self, transformation_matrix: Any, mean_vector: Any, *, device: Any = None) -> None:
        super().__init__(device=device)
        matrix, vector = framework_of(transformation_matrix), framework_of(mean_vector)
        if matrix is None or vector is None:
            raise TypeError("transformation_matrix and mean_vector must be arrays")
        shapes = tuple(transformation_matrix.shape), tuple(mean_vector.shape)
        if len(shapes[1]) != 1 or shapes[0] != shapes[1] * 2:
            raise ValueError(f"the matrix must be (D, D) and the vector (D,), got {shapes[0]} and {shapes[1]}")
        if matrix.device_of(transformation_matrix) != vector.device_of(mean_vector):
            raise ValueError("transformation_matrix and mean_vector must be on one device")
        if as_dtype(transformation_matrix.dtype) != as_dtype(mean_vector.dtype):
            raise ValueError(f"the matrix is {transformation_matrix.dtype} but the vector is {mean_vector.dtype}")
        self.transformation_matrix = transformation_matrix
        self.mean_vector = mean_vector
        self._copies: dict[Any, tuple[Any, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_copies": {}}

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        if any(map(is_pil, flat_inputs)):
            raise TypeError("LinearTransformation cannot take a PIL image; put ToImage() and ToDtype before it")

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        array, size = plain_array(inpt), self.mean_vector.shape[0]
        framework = framework_of(array)
        assert framework is not None
        device = framework.device_of(array)
        if framework.name == "dlpack":
            framework = framework_named("numpy" if device == HOST else "cupy")
            array = place(array, framework, device)
        if (count := math.prod(array.shape[-3:])) != size:
            raise ValueError(f"the matrix is for {size} values, but an image of shape {tuple(array.shape)} has {count}")
        if (key := (framework.name, device)) not in self._copies:
            self._copies[key] = (
                place(self.mean_vector, framework, device),
                place(self.transformation_matrix, framework, device),
            )
        result = framework.linear_map(array, *self._copies[key])
        return wrap(result, like=inpt) if isinstance(inpt, TVTensor) else result
