"""The base of all transforms: one call, a batch, and the hooks that subclasses fill in."""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._decode._choice import options_for
from ..._decode._encoded import EncodedBatch
from ..._devices import merge_devices, parse_device
from ..._engines import steps_for_cvcuda
from ..._finite import finite_arguments
from ..._random import Stream, current, derive, rng, sample_keys, sample_streams
from ..._record._batch import FEWEST_TOGETHER, Batch
from ..._record._given import Given
from ..._record._pending import Kind, Pending, kind_of, lift
from ..._record._rules import plain_number
from ..._record._sample import Sample, find_images, samples_of
from ..._run._call import Call
from ..._run._collate import Replace
from ..._run._collate import collate as collate_samples
from ..._run._collate_columns import Collate, check_collate, start_batch
from ..._run._failures import Failures
from ..._run._force import finish, force
from ..._run._padded import Padded
from ..._run._source_map import geometry_of
from ..._run._warmup import compile_kernels, example_image
from ...interop._framework import framework_named
from ...tv_tensors._wrappers import parse_layout
from ._ranges import probability
from ._user_code import call_each, cut_chain, for_each_sample, run_user_code
from ._utils import check_type
from .functional._dispatch import call_kernel

BUILT_IN: dict[str, type] = {}  # our transforms, by the names that configs give them

_TORCHVISION_V2 = "torchvision.transforms.v2."
_HOOKS = ("__call__", "forward", "check_inputs", "make_params", "transform", "_call_kernel", "_needs_transform_list")


class PartialBatch(NamedTuple):
    """What `batch(..., on_error="skip")` returns.

    Args:
        batch: the good samples in order, or None if there are none.
        errors: an error for each sample that was left out. Its `.index` is that sample's position.
    """

    batch: Any
    errors: list[Exception]


class Transform:
    """The base class of all transforms.

    To write your own, choose the random parameters in `make_params`, with `gpuvision.rng()`, and apply them in
    `transform`. Those methods get real arrays of the caller's kind. If they only pass their input on to gpuvision's
    functionals, set `fusable = True` in the class. They then get placeholders, and are fused with the rest of the
    pipeline.

    Args:
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = False
    _device: Any = None
    _engine: str | None = None
    _probability: float | None = None
    _input_layout: str | None = None  # of bare arrays, if the transform states it
    _batch_padding: Padded | None = None  # how its batches are stacked, if its images differ in size
    _is_container = False
    _overrides_call = False
    _draws_nothing = False
    _takes_columns = True  # whether its hooks can record a whole batch at once, as only our own can
    _chooses_leaves = False
    _edits_labels = False  # whether it has an `_edit_labels`
    _transformed_types: tuple[Any, ...] = (lambda leaf: kind_of(leaf) is not Kind.OTHER,)

    def __init__(self, *, device: Any = None) -> None:
        parse_device(device)
        self._device = device

    def __init_subclass__(cls, saved_as: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        is_ours = cls.__module__.startswith("gpuvision.")
        cls._draws_nothing = is_ours and vars(cls).get("_draws_nothing", cls.make_params is Transform.make_params)
        cls._chooses_leaves = cls._transformed_types is not Transform._transformed_types
        if is_ours:
            if saved_as or not cls.__name__.startswith("_"):
                BUILT_IN[saved_as or cls.__name__] = cls
            if "__init__" in vars(cls):
                cls.__init__ = finite_arguments(cls.__init__)  # type: ignore[method-assign]
            return
        # Behaviour can also come from a mixin, so look at who defines each hook.
        owners = {hook: next(base for base in cls.__mro__ if hook in vars(base)) for hook in (*_HOOKS, "fusable")}
        theirs = {hook for hook in _HOOKS if not owners[hook].__module__.startswith("gpuvision.")}
        if any(cls.__mro__.index(owners[hook]) < cls.__mro__.index(owners["fusable"]) for hook in theirs):
            cls.fusable = False
        if theirs:
            cls._takes_columns = False
        cls._overrides_call = bool(theirs & {"__call__", "forward"})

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
        outer = current.stream
        current.stream = outer or Stream()
        try:
            if to is None and layout is None and device is None:
                return self.forward(*inputs)
            return self._hand_over(inputs, self._batch_call(to, device), layout and parse_layout(layout))
        finally:
            current.stream = outer

    def _hand_over(self, inputs: tuple[Any, ...], call: Call, layout: str | None) -> Any:
        if not inputs:
            raise TypeError(f"{type(self).__name__} needs a sample to transform")
        samples = [Sample(inputs if len(inputs) > 1 else inputs[0], rng())]
        call.unpacks, call.keeps_samples = len(inputs) > 1, True
        record(self, samples, call)
        return collate_samples(samples, call, layout, stacked=False)[0]

    def forward(self, *inputs: Any) -> Any:
        """Transform one sample. A plain call runs this, and a subclass may replace it.

        Args:
            *inputs: the sample, as one argument or several.
        """
        if not inputs:
            raise TypeError(f"{type(self).__name__} needs a sample to transform")
        sample = Sample(inputs if len(inputs) > 1 else inputs[0], rng())
        call = Call(self._device, self._engine)
        call.unpacks = len(inputs) > 1
        leaves = sample.leaves
        is_nested = type(leaves[0]) is Pending if len(leaves) == 1 else Pending in map(type, leaves)
        if self.fusable or self._is_container:
            self._record((sample,), call)
        else:
            force((sample,), call)
            self._apply_to_arrays(sample)

        if is_nested:
            if self._device is not None:
                for i, leaf in enumerate(sample.leaves):
                    if type(leaf) is Pending:
                        sample.leaves[i] = leaf.but(device=merge_devices(leaf.device, self._device))
        elif sample.structure is None and sample.images:
            return finish(sample.leaves[0], call)
        else:
            force((sample,), call)
        return sample.tree

    def random_map(self, element: Any, rng: np.random.Generator) -> Any:
        """Transform one sample with random parameters from a NumPy generator, as Grain asks.

        Args:
            element: the sample.
            rng: the generator. Calling `transform(element, rng)` does the same.
        """
        outer, current.stream = current.stream, Stream(derive(0, int(rng.integers(2**63))))
        try:
            return self(element)
        finally:
            current.stream = outer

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
    ) -> Any:
        """Transform many samples at once. Each gets its own random parameters.

        Args:
            samples: a list of samples of any sizes, one array whose first axis is N, or an `io.EncodedBatch`.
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
        """
        check_collate(collate)
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', got {on_error!r}")
        layout = None if layout is None else parse_layout(layout)
        call = self._batch_call(to, device, decoder)
        call.traces, collate = return_geometry, self._collate_for(collate)
        call.pads = isinstance(collate, Padded)
        if isinstance(samples, EncodedBatch) and len(samples):
            with call.reading():
                given = Given.from_columns(samples)
        else:
            given = Given([samples_of(samples, self._input_layout)])
        call.failures = Failures(np.arange(len(given)), on_error == "skip")
        keys = sample_keys(len(given), seed, epoch, indices)
        recorded, replace = self._record_given(given, keys, call)
        batch = start_batch(recorded, call, layout, collate, replace).finish()
        if callable(collate) and batch is not None:
            batch = collate(batch)
        if return_geometry:
            batch = batch, geometry_of([sample for sample in recorded.apart() if sample.error is None])
        return PartialBatch(batch, call.failures.errors) if on_error == "skip" else batch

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
        collate_samples(self._recorded([sample], seed, 0, None, call), call, None, stacked=False)
        return "\n".join(call.log)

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
        recorded = self._recorded([example_image() if sample is None else sample], 0, 0, None, call)
        collate_samples(recorded, call, None, stacked=False)
        images = [leaf for leaf in recorded[0].leaves if type(leaf) is Pending and not leaf.form.is_mask]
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
        """Those arguments of its constructor that are not kept as attributes of the same name."""
        return {"device": self._device and str(self._device)}

    def _collate_for(self, collate: Collate) -> Collate:
        return self._batch_padding or collate if collate == "stack" else collate

    def _batch_call(self, to: str | None, device: Any, decoder: str | None = None) -> Call:
        call = Call(merge_devices(self._device, device), self._engine)
        call.to, call.is_batch = None if to is None else framework_named(to), True
        call.check_device()
        if decoder is not None:
            call.decoder = options_for(decoder)
        return call

    def _record_given(self, given: Given, keys: np.ndarray, call: Call) -> tuple[Batch, Replace]:
        """The batch, and what gives stand-ins for its rows that fail."""
        failures, call.count = call.failures, len(given)
        given, rows = failures.without_unread(given, np.arange(len(given)))
        with call.reading():
            given, rows = failures.without_unread(given.with_files_read(), rows)
        # These read each sample's own steps, in Python.
        needs_samples = call.traces or call.fast_decode or steps_for_cvcuda(call.engine)

        def recorded(given: Given, rows: np.ndarray) -> Batch:
            may_gather = len(rows) >= FEWEST_TOGETHER and not needs_samples
            batch, outer = Batch(given, keys[rows], rows, failures.names[rows], may_gather), current.stream
            try:
                if call.traces:  # So that the way back starts before users' code, if that comes first.
                    for_each_sample(lambda sample: sample.lift(False, self._input_layout), batch.apart(), call)
                if len(rows):
                    record_batch(self, batch, call)
            finally:
                current.stream = outer
            return batch

        def replace(failed: dict[int, Exception]) -> list[Sample]:
            others, rows = failures.settle(failed)
            return [] if others is None else recorded(others, rows).apart()

        return recorded(given, rows), replace

    def _recorded(
        self, samples: Any, seed: int | None, epoch: int, indices: Iterable[int] | None, call: Call
    ) -> list[Sample]:
        trees = samples_of(samples, self._input_layout)
        call.count, streams = len(trees), sample_streams(len(trees), seed, epoch, indices)
        recorded, outer = list(map(Sample, trees, streams, range(len(trees)))), current.stream
        try:
            record(self, recorded, call)
        finally:
            current.stream = outer
        return recorded

    def _record_batch(self, batch: Batch, call: Call) -> None:
        """As columns if it can be, and else sample by sample."""
        if not (takes_columns(self) and batch.gather() and batch.attempt(self._record_columns)):
            self._record(batch.apart(), call)

    def _record_columns(self, batch: Batch) -> None:
        def apply(rows: Batch) -> None:
            rows.in_groups(lambda group: self._draw_and_apply(group, self.transform))

        if not batch.images:
            batch.lift()
        self.check_inputs(batch.leaves)
        if self._probability is None:
            apply(batch)
        else:
            batch.among(batch.stream.chance() < plain_number(self._probability), apply)

    def _record(self, samples: Sequence[Sample], call: Call) -> None:
        """Draw for each sample and append the steps to its pending images."""
        chance = self._probability
        transform = _remembering(self.transform) if len(samples) > 1 and self._draws_nothing else self.transform
        for sample in samples:
            if sample.error is not None:
                continue
            current.stream = sample.stream
            try:
                if not sample.images:
                    sample.lift()
                self.check_inputs(sample.leaves)
                if chance is None or sample.stream.chance() < chance:
                    self._draw_and_apply(sample, transform)
            except Exception as error:
                call.fail(sample, error)

    def _draw_and_apply(self, sample: Sample, transform: Callable[[Any, Any], Any]) -> None:
        """For one sample, or for the columns of a batch."""
        chosen, leaves = sample.images or [], sample.leaves
        if sample.targets:
            chosen = sorted([*chosen, *sample.targets])
        if self._chooses_leaves:
            chosen = [i for i in chosen if check_type(leaves[i], self._transformed_types)]
        params = self.make_params(leaves[:] if len(leaves) == len(chosen) else [leaves[i] for i in chosen])
        for i in chosen:
            leaf = leaves[i]
            leaves[i] = result = transform(leaf, params)
            if type(result) is not type(leaf):
                sample.images = None
        if self._edits_labels:
            self._edit_labels(sample, params)
        if sample.images is None:
            sample.replace(sample.tree)

    def _apply_to_arrays(self, sample: Sample) -> None:
        """The route of a subclass that is not fusable, once the sample's images are computed."""
        leaves = sample.leaves
        self.check_inputs(leaves)
        if self._probability is not None and sample.stream.chance() >= self._probability:
            return
        if type(self)._needs_transform_list is Transform._needs_transform_list:
            needs = self._choose(leaves, sample.earlier, sample.has_views)
        else:
            needs = self._needs_transform_list(leaves)
        wanted = [i for i, needed in enumerate(needs) if needed]
        params = self.make_params([leaves[i] for i in wanted])
        for i in wanted:
            leaves[i] = self.transform(leaves[i], params)
        self._edit_labels(sample, params)
        sample.replace(sample.tree)

    def _in_a_batch(self) -> Transform:
        """What `batch` applies to real arrays, where a sample's labels always come with it."""
        return self

    def _edit_labels(self, sample: Sample, params: dict[str, Any]) -> None:
        """Change the plain arrays that belong to the sample's objects, which `transform` never gets."""

    def _needs_transform_list(self, flat_inputs: list[Any]) -> list[bool]:
        """For each leaf, whether `transform` gets it."""
        return self._choose(flat_inputs, {}, False)

    def _choose(self, leaves: list[Any], earlier: dict[int, Pending], has_views: bool) -> list[bool]:
        images = find_images(leaves, earlier, has_views)
        return [
            check_type(leaf, self._transformed_types) and (i in images or kind_of(leaf) is not Kind.ARRAY)
            for i, leaf in enumerate(leaves)
        ]

    def _call_kernel(self, functional: Callable[..., Any], inpt: Any, *args: Any, **kwargs: Any) -> Any:
        """Apply a functional to a leaf, or pass the leaf through if the functional does not take its type."""
        if type(inpt) is Pending and not inpt.form.is_mask:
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


class _RandomApplyTransform(Transform):
    """A transform that happens with probability `p`."""

    def __init__(self, p: float = 0.5, *, device: Any = None) -> None:
        super().__init__(device=device)
        self.p = probability(p)

    @property
    def _probability(self) -> float:  # type: ignore[override]
        return self.p


def _remembering(transform: Callable[[Pending, Any], Any]) -> Callable[[Pending, Any], Any]:
    """A transform that draws nothing records the same steps on all like images, so work them out once per batch."""
    known: dict[tuple[Any, ...], tuple[Any, ...]] = {}

    def remembered(image: Pending, params: Any) -> Any:
        if type(image) is not Pending:
            return transform(image, params)
        source, steps, form = image.source, image.steps, image.form
        key = (image.height, image.width, image.channels, image.dtype, id(form), source.lead)
        if key in known:
            added, height, width, channels, dtype, form, _ = known[key]
            return Pending(source, steps + added, height, width, channels, dtype, form, image.device)
        new = transform(image, params)
        if type(new) is Pending and new.source is source:
            # The old form is kept so that its id stays its own.
            known[key] = (new.steps[len(steps) :], new.height, new.width, new.channels, new.dtype, new.form, form)
        return new

    return remembered


def takes_columns(step: Any) -> bool:
    """Whether `_record_columns` can take a batch through it."""
    is_ours = isinstance(step, Transform) and step.fusable and step._takes_columns
    return is_ours and vars(step).keys().isdisjoint(_HOOKS)


def record_batch(step: Callable[..., Any], batch: Batch, call: Call) -> None:
    if isinstance(step, Transform) and not step._overrides_call and (step.fusable or step._is_container):
        step._record_batch(batch, call)
    else:
        record(step, batch.apart(), call)


def record(step: Callable[..., Any], samples: Sequence[Sample], call: Call) -> None:
    """Take all samples through one step, of ours or anyone's. Going step by step lets samples share launches."""
    if call.is_batch and type(step).__name__ == "Lambda" and type(step).__module__.startswith(_TORCHVISION_V2):
        theirs: Any = step  # It would change the labels too.
        step = sys.modules[__package__].Lambda(theirs.lambd, *(() if theirs.types == (object,) else theirs.types))
    if not isinstance(step, Transform) or (step._overrides_call and not step.fusable):
        run_user_code(step, samples, call)
    elif step._overrides_call:
        call_each(step, samples, call, lifted=True)
    elif step.fusable or step._is_container:
        if call.log is not None and not (step._is_container or takes_columns(step)):
            call.log.append(f"{type(step).__name__} is recorded in Python for each sample, not once for a batch")
        step._record(samples, call)
    else:
        cut_chain(step, samples, call)
        for_each_sample((step._in_a_batch() if call.is_batch else step)._apply_to_arrays, samples, call)
