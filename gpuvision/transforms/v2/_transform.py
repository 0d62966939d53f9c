"""The base of all transforms: one call, a batch, and the hooks that subclasses fill in."""

from __future__ import annotations

import enum
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial, wraps
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..._base._devices import merge_devices, parse_device
from ..._base._finite import finite_arguments
from ..._base._random import Stream, current, derive, drawing_from, sample_keys, sample_streams
from ..._decode._choice import options_for
from ..._decode._encoded import EncodedBatch
from ..._record._group import Group
from ..._record._host_targets import ON_HOST
from ..._record._image_leaves import find_images, is_text_only
from ..._record._input_batch import InputBatch
from ..._record._pending import Kind, Pending, kind_of, lift
from ..._record._regroup import on_single_rows, regroup
from ..._record._rules import plain_number
from ..._record._sample import flatten
from ..._run._batch import start_batch
from ..._run._call import Call
from ..._run._collate import Collate, Collated, check_collate, start_collating
from ..._run._compute import compute_leaves, final_result
from ..._run._failures import Failures
from ..._run._item_converter import FileOpener, ItemConverter, check_columns
from ..._run._padded import Padded
from ..._run._shapes import shapes_in
from ..._run._source_map import geometry_of
from ..._run._splitting import for_each_group, lifted
from ..._run._table_rows import converted_inputs, is_table
from ..._run._warmup import compile_kernels, example_image
from ...interop._eager import eager, forwarder
from ...interop._framework import framework_named
from ...tv_tensors._wrappers import parse_layout
from ._ranges import probability
from ._subclasses import class_defining, is_ours, is_unmodified, note_definition, users_hooks
from ._user_code import call_each, on_real_arrays, run_user_code
from ._utils import check_type
from .functional._dispatch import MOVERS, call_kernel

BUILT_IN: dict[str, type] = {}  # our transforms, by the names that configs give them

_ALL_ARRAYS = (lambda leaf: kind_of(leaf) is not Kind.OTHER,)
_TORCHVISION_V2 = "torchvision.transforms.v2."


class PartialBatch(NamedTuple):
    """What `batch(..., on_error="skip")` returns.

    Args:
        batch: the good samples in order, or None if there are none.
        errors: an error for each sample that was left out. Its `.index` is that sample's position.
    """

    batch: Any
    errors: list[Exception]


def _drawing_as_in_a_call(make_params: Callable[..., Any]) -> Any:
    """Wrap `make_params` so that, called by itself after a seed is set, it draws what a whole call would."""

    @wraps(make_params)
    @forwarder
    def draw(self: Transform, *args: Any, **kwargs: Any) -> Any:
        return (draw_alone if current.stream is None else make_params)(self, *args, **kwargs)

    @eager
    def draw_alone(self: Transform, *args: Any, **kwargs: Any) -> Any:
        stream = Stream()
        if getattr(self, "_probability", None) is not None:
            stream.chance()  # A call first draws whether the transform happens.
        with drawing_from(stream):
            return make_params(self, *args, **kwargs)

    return draw


class Transform:
    """The base class of all transforms.

    To write your own, choose the random parameters in `make_params`, with `gpuvision.rng()`, and apply them in
    `transform`. Those methods get real arrays of the caller's kind. If they only pass their input on to gpuvision's
    functionals, set `fusable = True` in the class. They then get placeholders, and are fused with the rest of the
    pipeline.

    A file comes to them as an HWC NumPy array. A class that was written for torchvision should set
    `input_framework = "torch"`, and then gets torchvision's CHW `tv_tensors`. "numpy" gives HWC arrays on the host, and
    "any" says that the class takes whatever comes.

    Args:
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = False
    input_framework: str | None = None
    _device: Any = None
    _engine: str | None = None
    _probability: float | None = None  # the chance that it is applied, or None for always
    _input_layout: str | None = None  # of bare arrays, if the transform states it
    _batch_padding: Padded | None = None  # how its batches are stacked, if its images differ in size
    _is_container = False
    _overrides_call = False
    _takes_groups = True  # False if its hooks need scalars, so that it is recorded row by row
    _transformed_types: tuple[Any, ...] = _ALL_ARRAYS

    def __init__(self, *, device: Any = None) -> None:
        parse_device(device)
        self._device = device

    def __init_subclass__(cls, saved_as: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if inspect.isfunction(vars(cls).get("make_params")):
            cls.make_params = _drawing_as_in_a_call(cls.make_params)  # type: ignore[method-assign]
        if is_ours(cls):
            if saved_as or not cls.__name__.startswith("_"):
                BUILT_IN[saved_as or cls.__name__] = cls
            if "__init__" in vars(cls):
                cls.__init__ = eager(finite_arguments(cls.__init__))  # type: ignore[method-assign]
            if "get_params" in vars(cls):
                cls.get_params = staticmethod(eager(cls.get_params))  # type: ignore[attr-defined]
            note_definition(cls)
            return
        hooks, place = users_hooks(cls), cls.__mro__.index
        if any(place(owner) < place(class_defining(cls, "fusable")) for owner in hooks.values()):
            cls.fusable = False  # The base class promised that only for its own hooks.
        cls._overrides_call = "__call__" in hooks or "forward" in hooks

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        """Raise an error if the sample does not suit this transform.

        Args:
            flat_inputs: the leaves of a sample, as a list.
        """

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        """Choose the random parameters for a whole sample, and return them as a dict.

        Args:
            flat_inputs: the leaves that will be transformed.
        """
        return {}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        """Transform one leaf, and return the result.

        Args:
            inpt: an image, a mask, boxes or keypoints.
            params: what `make_params` returned.
        """
        raise NotImplementedError(f"{type(self).__name__} must define transform(self, inpt, params)")

    @eager
    def __call__(self, *inputs: Any, to: str | None = None, layout: str | None = None, device: Any = None) -> Any:
        """Transform one sample. Its images, boxes and masks all get the same random parameters.

        Args:
            *inputs: an image, or any nesting of tuples, lists and dicts that holds images, targets and labels.
            to: "numpy", "cupy", "torch", "jax" or "tensorflow". By default each array returns as the kind it came as.
            layout: "CHW" or "HWC"; by default CHW for torch and HWC for the others.
            device: "cpu", "gpu" or a GPU such as "cuda:1". With any of these three, files are decoded as in `batch`.
        """
        if len(inputs) == 2 and type(inputs[1]).__name__ == "Generator" and isinstance(inputs[1], np.random.Generator):
            return self.random_map(*inputs)
        with drawing_from(stream := current.stream or Stream()):
            if to is None and layout is None and device is None:
                return self.forward(*inputs)
            if not inputs:
                raise TypeError(f"{type(self).__name__} needs a sample to transform")
            call = self._batch_call(to, device, layout=layout, collate=list)
            call.unpacks = len(inputs) > 1
            group = Group(*flatten(inputs if call.unpacks else inputs[0]), stream)
            return start_collating(record(self, [group], call), call).finish().batch[0]

    @eager
    def forward(self, *inputs: Any) -> Any:
        """Transform one sample. A plain call runs this, and a subclass may replace it.

        Args:
            *inputs: the sample, as one argument or several.
        """
        if not inputs:
            raise TypeError(f"{type(self).__name__} needs a sample to transform")
        call = Call(self._device, self._engine)
        call.unpacks = len(inputs) > 1
        leaves, structure = flatten(inputs if call.unpacks else inputs[0])
        is_inside_chain = type(leaves[0]) is Pending if len(leaves) == 1 else Pending in map(type, leaves)
        groups = [Group(leaves, structure, current.stream or Stream())]
        (group,) = (self._record if self.fusable or self._is_container else self._run_on_arrays)(groups, call)

        if is_inside_chain:
            for i, leaf in enumerate(() if self._device is None else group.leaves):
                if type(leaf) is Pending:
                    group.leaves[i] = leaf.but(device=merge_devices(leaf.device, self._device))
        elif group.structure is None and group.images:
            return final_result(group.leaves[0], call)
        else:
            compute_leaves([group], call)
        return group.tree

    @eager
    def random_map(self, element: Any, rng: np.random.Generator) -> Any:
        """Transform one sample with random parameters from a NumPy generator, as Grain asks.

        Args:
            element: the sample.
            rng: the generator. Calling `transform(element, rng)` does the same.
        """
        with drawing_from(Stream(derive(0, int(rng.integers(2**63))))):
            return self(element)

    @eager
    def batch(
        self,
        samples: Any,
        *,
        seed: int | None = None,
        epoch: int = 0,
        indices: Iterable[int] | None = None,
        to: str | None = None,
        layout: str | None = None,
        device: Any = None,
        collate: Collate = "stack",
        on_error: str = "raise",
        return_geometry: bool = False,
        decoder: str | None = None,
        columns: Mapping[Any, Callable[[Any], Any]] | None = None,
        root: str | os.PathLike[str] | None = None,
    ) -> Any:
        """Transform many samples at once. Each gets its own random parameters.

        Args:
            samples: a list of samples of any sizes, one array whose first axis is N, an `io.EncodedBatch`, or a
                pandas, Polars or Arrow table, each of whose rows is a dict.
            seed: a sample's random parameters depend on the seed, the epoch and its index, and on nothing else. With no
                seed, each call takes a fresh one.
            epoch: change it to get other random parameters from the same seed.
            indices: each sample's index in your data set. The default is `range(N)`.
            to: "numpy", "cupy", "torch", "jax" or "tensorflow". Every numeric leaf becomes a plain array of that
                framework, on the images' device.
            layout: "CHW" or "HWC". The default is CHW for torch and HWC for the others.
            device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves arrays where they are, and decodes files on the
                GPU if one is usable.
            collate: "stack" stacks each leaf. "list" turns (image, target) samples into (images, targets), two lists.
                `gpuvision.data.Padded(...)` pads to fixed shapes. A function gets the list of transformed samples.
            on_error: "raise", or "skip" to get a `PartialBatch` of the good samples and the errors of the others. Only
                a `ValueError`, `TypeError` or `OSError` is skipped, whether your code raises it or ours.
            return_geometry: whether to return `(batch, geometry)`. `geometry.to_source` maps predicted boxes back to
                the original images.
            decoder: the JPEG decoder on a GPU: "builtin", which gives exactly Pillow's pixels, "nvimgcodec" or "auto".
                The default is what `io.configure_decoder` chose. It makes no difference on the CPU.
            columns: a dict that says what to make of a sample's entries, by key or position: `tv_tensors.Mask`,
                `io.EncodedImage`, or any function of the value. With this, `root` or a table, the image's path is found
                as a `Loader` finds it. It is always a local path, and never a URL.
            root: the folder that relative paths start from.

        Examples:
            >>> from gpuvision import io
            >>> from gpuvision.transforms import v2
            >>> samples = [(io.EncodedImage("cat.jpg"), 0), (io.EncodedImage("dog.jpg"), 1)]
            >>> images, labels = v2.RandomResizedCrop(224).batch(samples, seed=0, to="numpy", layout="CHW")
            >>> images.shape, labels.tolist()
            ((2, 3, 224, 224), [0, 1])
        """
        check_collate(collate)
        check_columns(columns)
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', got {on_error!r}")
        call = self._batch_call(to, device, decoder, layout, self._collate_for(collate))
        if columns or root is not None or is_table(samples):
            with call.reading():
                samples = converted_inputs(samples, ItemConverter(columns, FileOpener(root)))
        batch, groups = self._run_batch(samples, call, seed, epoch, indices, on_error == "skip", return_geometry)
        if callable(collate) and batch is not None:
            batch = collate(batch)
        if return_geometry:
            batch = batch, geometry_of(groups, call.failures)
        return PartialBatch(batch, call.failures.errors) if on_error == "skip" else batch

    @eager
    def explain(
        self, sample: Any, *, seed: int = 0, to: str | None = None, device: Any = None, decoder: str | None = None
    ) -> str:
        """Describe how `batch` would run a sample: the device, the decoded region and the passes over the pixels.

        No pixels are computed, unless your own code in the pipeline needs them.

        Args:
            sample: one sample.
            seed: chooses the random parameters.
            to: the framework, as in `batch`.
            device: the device, as in `batch`.
            decoder: the JPEG decoder on a GPU, as in `batch`.
        """
        call = self._batch_call(to, device, decoder)
        call.log = []
        self._run_batch([sample], call, seed)
        return "\n".join(call.log)

    @eager
    def output_shape(self, sample: Any, *, seed: int = 0, to: str | None = None, layout: str | None = None) -> Any:
        """The shape that an image would come out in, from its header alone. Nothing is decoded.

        For a nested sample, it gives the same nesting with a shape in place of each image and target. Pixels are
        computed only if your own code in the pipeline needs them.

        Args:
            sample: one sample.
            seed: chooses the random parameters, as it does for the first sample of a `batch`.
            to: the framework, as in `batch`.
            layout: "CHW" or "HWC", as in `batch`.
        """
        call, (stream,) = self._batch_call(to, None, layout=layout), sample_streams(1, seed, 0, None)
        with drawing_from(stream):
            (group,) = record(self, [Group(*flatten(sample), stream)], call)
        return shapes_in(group, call)

    @eager
    def warmup(
        self, sample: Any = None, *, to: str | None = None, device: Any = None, decoder: str | None = None
    ) -> None:
        """Compile the kernels and start the decoder now, so that the first request does not wait. No seed is advanced.

        Args:
            sample: one like those to come. By default it is a generated RGB JPEG.
            to: the framework, as in `batch`.
            device: the device, as in `batch`.
            decoder: the JPEG decoder on a GPU, as in `batch`.
        """
        call = self._batch_call(to, device, decoder)
        (group,) = self._run_batch([example_image() if sample is None else sample], call, seed=0).groups
        images = [leaf for leaf in group.leaves if type(leaf) is Pending and not leaf.form.is_mask]
        compile_kernels(call.device_for(images[:1] or [lift(example_image())]))

    def to_config(self) -> dict[str, Any]:
        """Describe this transform as plain data for `json.dump`. `v2.from_config` makes it again.

        Classes and functions of your own must first be given to `v2.register_transform`.
        """
        from ..._bridges._config import config_of

        return config_of(self)

    def to_torchvision(self) -> Any:
        """Build the same transform from torchvision's v2 classes, as tracing and export need it.

        A step or an argument that torchvision does not have raises `ValueError`, which names it.
        """
        from ..._bridges._to_torchvision import torchvision_equivalent

        return torchvision_equivalent(self)

    def _stated_arguments(self) -> dict[str, Any]:
        """For configs: the constructor's arguments that are not kept as attributes of the same name."""
        return {"device": self._device and str(self._device)}

    def _collate_for(self, collate: Collate) -> Collate:
        return self._batch_padding or collate if collate == "stack" else collate

    def _batch_call(
        self, to: str | None, device: Any, decoder: str | None = None, layout: str | None = None, collate: Any = "list"
    ) -> Call:
        call = Call(merge_devices(self._device, device), self._engine)
        call.layout, call.collate = None if layout is None else parse_layout(layout), collate
        call.to, call.is_batch = None if to is None else framework_named(to), True
        call.requested_device()  # A GPU that is not usable raises now, and so is never taken for one sample's fault.
        if decoder is not None:
            call.decoder = options_for(decoder)
        return call

    def _run_batch(
        self,
        samples: Any,
        call: Call,
        seed: int | None,
        epoch: int = 0,
        indices: Iterable[int] | None = None,
        skips: bool = False,
        traces: bool = False,
    ) -> Collated:
        if isinstance(samples, InputBatch):
            inputs = samples
        elif isinstance(samples, EncodedBatch) and len(samples):
            with call.reading():
                inputs = InputBatch.from_columns(samples)
        else:
            inputs = InputBatch.of(samples, self._input_layout)
        call.failures, keys = Failures(np.arange(len(inputs)), skips), sample_keys(len(inputs), seed, epoch, indices)
        return start_batch(partial(record_traced if traces else record, self), inputs, keys, call).finish()

    def _lifts_first(self) -> bool:
        """Whether its first act is to lift the group. `record` then does that for it, and can regroup the rows."""
        return self.fusable and not self._overrides_call and type(self)._record is Transform._record

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        """Draw, and append steps to the pending images. Returns the groups of the rows that did not fail."""
        return for_each_group(self._apply, groups, call, choose=self._applies)

    def _applies(self, group: Group) -> Any:
        """Check the group, and say which of its rows are transformed."""
        if not group.images:
            group.lift()
        if group.is_text_only:
            return False
        self.check_inputs(group.leaves)
        if (p := self._probability) is None:
            return True
        return group.stream.chance() < (p if type(p) in (float, int) else plain_number(p))

    def _apply(self, group: Group) -> None:
        """Draw one set of parameters for the group, and transform its images and targets with them."""
        chosen, leaves = group.images or [], group.leaves
        if group.targets:
            chosen = sorted([*chosen, *group.targets])
        if self._transformed_types is not _ALL_ARRAYS:
            chosen = [i for i in chosen if check_type(leaves[i], self._transformed_types)]
        params = self.make_params(list(map(leaves.__getitem__, chosen)))
        for i in chosen:
            leaf = leaves[i]
            leaves[i] = result = self.transform(leaf, params)
            if type(result) is not type(leaf):
                group.images = None
        self._edit_labels(group, params)
        if group.images is None:
            group.replace(group.tree)
        elif group.left_behind:
            group.warn_if_moved()

    def _run_on_arrays(self, singles: list[Group], call: Call) -> list[Group]:
        """In place of `_record`, for a class that is not fusable."""
        transform = self._in_a_batch() if call.is_batch else self
        apply = partial(transform._apply_to_arrays, call=call)
        return on_real_arrays(self, singles, call, partial(for_each_group, apply, call=call))

    def _apply_to_arrays(self, single: Group, call: Call) -> None:
        leaves = single.leaves
        self.check_inputs(leaves)
        if self._probability is not None and single.stream.chance() >= self._probability:
            return
        if type(self)._needs_transform_list is Transform._needs_transform_list:
            needs = self._choose(leaves, find_images(leaves, single.structure, single.computed, single.has_views))
        else:
            needs = self._needs_transform_list(leaves)
        wanted = [i for i, needed in enumerate(needs) if needed]
        if not wanted and not single.computed and is_text_only(leaves, single.structure):
            return
        params = self.make_params([leaves[i] for i in wanted])
        for i in wanted:
            leaves[i] = self.transform(leaves[i], params)
        self._edit_labels(single, params)
        single.replace(single.tree)

    def _in_a_batch(self) -> Transform:
        """The transform that `batch` runs on real arrays in this one's place."""
        return self

    def _edit_labels(self, group: Group, params: dict[str, Any]) -> None:
        """Change the plain arrays that belong to the sample's objects, which `transform` never gets."""

    def _needs_transform_list(self, flat_inputs: list[Any]) -> list[bool]:
        """For each leaf, whether `transform` gets it."""
        return self._choose(flat_inputs, find_images(flat_inputs))

    def _choose(self, leaves: list[Any], images: list[int]) -> list[bool]:
        return [
            check_type(leaf, self._transformed_types) and (i in images or kind_of(leaf) is not Kind.ARRAY)
            for i, leaf in enumerate(leaves)
        ]

    def _call_kernel(self, functional: Callable[..., Any], inpt: Any, *args: Any, **kwargs: Any) -> Any:
        """Apply a functional to a leaf, or pass the leaf through if the functional does not take its type."""
        if (type(inpt) is Pending and not inpt.form.is_mask) or (type(inpt) in ON_HOST and functional in MOVERS):
            return functional(inpt, *args, **kwargs)
        return call_kernel(functional, inpt, *args, **kwargs)

    def extra_repr(self) -> str:
        """Return the arguments as `repr` shows them."""
        shown = (bool, int, float, str, tuple, list, enum.Enum, np.dtype)
        values = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        values["device"] = values.get("device") or (self._device and str(self._device))
        return ", ".join(f"{name}={value}" for name, value in values.items() if isinstance(value, shown))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"


note_definition(Transform)


class _RandomApplyTransform(Transform):
    """A transform that happens with probability `p`."""

    def __init__(self, p: float = 0.5, *, device: Any = None) -> None:
        super().__init__(device=device)
        self.p = probability(p)

    _probability = property(attrgetter("p"))


def record(step: Any, groups: list[Group], call: Call) -> list[Group]:
    """Take the groups through one step, ours or anyone's. Returns the groups of the rows that did not fail.

    Our own unmodified classes take each group whole. All other code gets single rows.
    """
    if not (call.is_batch and groups):
        return _run_step(step, groups, call)
    is_transform = isinstance(step, Transform)
    if None in map(attrgetter("images"), groups) and is_transform and step._lifts_first():
        groups = lifted(groups, call)
    if is_transform and step.fusable and step._takes_groups and is_unmodified(step):
        return step._record(
            regroup(groups, call.counters) if len(groups) > 1 and call.counters is not None else groups, call
        )
    if call.log is not None and is_transform and step.fusable and not (step._is_container or step._overrides_call):
        call.log.append(f"{type(step).__name__} is recorded in Python for each sample, not once for a batch")
    if type(step).__name__ == "Lambda" and type(step).__module__.startswith(
        _TORCHVISION_V2
    ):  # Theirs changes labels too.
        step = sys.modules[__package__].Lambda(step.lambd, *(() if step.types == (object,) else step.types))
    call.has_users_code = True
    return on_single_rows(groups, partial(_run_step, step, call=call))


def record_traced(step: Transform, groups: list[Group], call: Call) -> list[Group]:
    """As `record`, for `return_geometry`. The way back must start before users' code, if that comes first."""
    return record(step, lifted(groups, call, required=False, layout=step._input_layout), call)


def _run_step(step: Any, singles: list[Group], call: Call) -> list[Group]:
    if not isinstance(step, Transform) or (step._overrides_call and not step.fusable):
        return run_user_code(step, singles, call)
    if step._overrides_call:
        return call_each(step, singles, call, is_fusable=True)
    return (step._record if step.fusable or step._is_container else step._run_on_arrays)(singles, call)
