"""Recording the common chains for a whole batch at once, which costs a fraction of doing it sample by sample.

The transforms still draw and say what their steps are, on an image that stands for all of its size. The results are
identical, so whatever does not fit here, errors included, is simply left to the general route.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from ..._engine._batch_draws import Streams
from ..._engine._call import Call
from ..._engine._geometry import checked_size
from ..._engine._given import Given
from ..._engine._pending import Pending
from ..._engine._together import Together, View
from ...backends._started import Started
from ...plan._columns import Unsuited
from ...raw_kernels._table import Filter
from .. import v2
from .functional._arguments import parse_size
from .functional._blur import checked_kernel_size, record_blur
from .functional._colour import brightening, contrast_step, saturating, turning_hue
from .functional._resize import filter_for, sides_of

# In a smaller batch, NumPy's cost for each call outweighs what is saved on each sample.
FEWEST_SAMPLES = 16

_DRAW_NOTHING = frozenset(
    [
        *(v2.Resize, v2.CenterCrop, v2.RandomHorizontalFlip, v2.RandomVerticalFlip, v2.Identity),
        *(v2.ToDtype, v2.ConvertImageDtype, v2.Normalize, v2.ToImage, v2.ToTensor, v2.PILToTensor, v2.ToPureTensor),
        *(v2.RGB, v2.Grayscale, v2.RandomGrayscale, v2.RandomInvert, v2.RandomPosterize, v2.RandomSolarize),
        *(v2.RandomAutocontrast, v2.RandomEqualize),
    ]
)
_DEPEND_ON_SIZE = frozenset([v2.Resize, v2.RandomAutocontrast, v2.RandomEqualize])
_DRAW = frozenset([v2.RandomResizedCrop, v2.RandomCrop, v2.ColorJitter, v2.RandomPhotometricDistort, v2.GaussianBlur])
# The CPU runs each sample's stages in turn, in cache, so only chains of one stage come here.
_ADD_STAGES = frozenset(
    [v2.RandomAutocontrast, v2.RandomEqualize, v2.ColorJitter, v2.RandomPhotometricDistort, v2.GaussianBlur]
)
_FACTORS = ("brightness_factor", "contrast_factor", "saturation_factor", "hue_factor")
_PROGRAMS = (brightening, None, saturating, turning_hue)


# Given each sample as it has been made, and the errors of those that are bad, it makes the batch of the rest.
Salvage = Callable[[list[Any], dict[int, Exception]], Any]


def plan_whole_batch(
    chain: Any, given: Given, keys: np.ndarray, call: Call, layout: str | None
) -> Callable[[Salvage], Started[Any]] | None:
    """What starts the stacked batch, or None if it must be made sample by sample."""
    has_views = type(chain) is v2.MultiView
    chains = chain.transforms if has_views else [chain]
    steps = [step for each in chains for step in _steps_in(each)]
    if len(given) < FEWEST_SAMPLES or call.traces or call.fast_decode or not all(map(_suits, steps)):
        return None
    try:
        given = given.split()
        has_stages = not _ADD_STAGES.isdisjoint(map(type, steps))
        if has_stages and not Together(given.take(np.arange(1)), call).may_run_on_gpu():
            return None
        together, streams = Together(given, call), Streams(keys)
        for each in chains:
            view = together.new_view()
            _record(each, view, together.rows, streams)
            together.finish(view, layout)
        leaves = together.stack_labels()
    except (Unsuited, OSError, ValueError, TypeError, RuntimeError):
        return None

    def start(salvage: Salvage) -> Started[Any]:
        started = together.start()

        def finish() -> Any:
            if errors := started.finish():
                return salvage(together.computed_trees(has_views), errors)
            return together.assemble(leaves, has_views)

        return Started(finish, started.is_late)

    return start


def _steps_in(chain: Any) -> Iterator[Any]:
    if type(chain) is v2.Compose or type(chain) is v2.RandomApply:
        for step in chain.transforms:
            yield from _steps_in(step)
    else:
        yield chain


def _suits(step: Any) -> bool:
    is_known = type(step) in _DRAW_NOTHING or type(step) in _DRAW
    return is_known and not step._edits_labels and getattr(step, "padding", None) is None


def _record(step: Any, view: View, rows: np.ndarray, streams: Streams) -> None:
    chance = step.p if type(step) is v2.RandomApply else step._probability
    if chance is not None:
        rows = rows[streams.chance(rows) < chance]
    if not len(rows):
        return
    if type(step) is v2.Compose or type(step) is v2.RandomApply:
        for each in step.transforms:
            _record(each, view, rows, streams)
    elif type(step) is v2.RandomResizedCrop:
        _crop_and_resize(step, view, rows, streams)
    elif type(step) is v2.Resize and filter_for(step.interpolation, step.antialias) >= Filter.LINEAR:
        _resize(step, view, rows)
    elif type(step) is v2.CenterCrop:
        _crop_centre(step, view, rows)
    elif type(step) is v2.ColorJitter and step.contrast is not None and view.like.channels == 3:
        _jitter(step, view, rows, streams)
    elif type(step) is v2.GaussianBlur:
        _blur(step, view, rows, streams)
    else:
        _record_steps(step, view, rows, streams)


def _record_steps(step: Any, view: View, rows: np.ndarray, streams: Streams) -> None:
    like, is_alike = view.like, type(step) in _DRAW_NOTHING and type(step) not in _DEPEND_ON_SIZE
    images = view.images(rows[:1] if is_alike else rows)

    def apply(image: Pending) -> Pending:
        return step.transform(image, step.make_params([image]))

    results = list(map(cache(apply), images)) if type(step) in _DRAW_NOTHING else streams.for_each(rows, apply, images)
    view.like = new = results[0].but(steps=())
    is_all = len(rows) == len(view.columns.programs)
    if not is_all and (new.channels, new.dtype, new.form) != (like.channels, like.dtype, like.form):
        raise Unsuited
    view.columns.follow(rows, [result.steps for result in results], like.channels, like.dtype)


def _resize(step: Any, view: View, rows: np.ndarray) -> None:
    from ..._engine._batch_geometry import resize_all

    sizes, sides = np.ascontiguousarray(view.columns.length[:, rows]), sides_of(step.size, step.max_size)
    resized = np.empty_like(sizes)
    if len(sides) == 2:
        resized[0], resized[1] = sides
    else:
        resize_all(sizes, sides[0] if sides else 0, int(step.max_size or 0), resized)
        for extreme in (resized.min(0).argmin(), resized.max(0).argmax(), resized.prod(0, float).argmax()):
            checked_size(*resized[:, extreme].tolist())
    if (changes := (resized != sizes).any(0)).any():
        kind = filter_for(step.interpolation, step.antialias)
        view.columns.resize(rows[changes], resized[:, changes], kind, view.like.dtype)


def _crop_centre(step: Any, view: View, rows: np.ndarray) -> None:
    from ..._engine._batch_geometry import centre_all

    size = np.array(parse_size(step.size))[:, None]
    corners = np.ascontiguousarray(view.columns.length[:, rows] - size)
    if corners.min() < 0 or size.min() < 1:
        raise Unsuited
    if corners.any():
        centre_all(corners)
        view.columns.crop(rows, corners, size)


def _crop_and_resize(step: Any, view: View, rows: np.ndarray, streams: Streams) -> None:
    columns, size = view.columns, {"height": step.size[0] + 1, "width": step.size[1]}
    if not {*map(type, step.scale), *map(type, step.ratio)} <= {float, int}:
        raise Unsuited  # NumPy's float32 would be promoted in other ways.
    (resize,) = step.transform(view.like.but(**size), {"top": 0, "left": 0, **size}).steps
    crops = streams.crops(rows, columns.length[:, rows], step.scale, step.ratio)
    columns.crop(rows, crops[:2], crops[2:])
    columns.resize(rows, np.array(resize[:2])[:, None], resize.filter, view.like.dtype)


def _jitter(step: Any, view: View, rows: np.ndarray, streams: Streams) -> None:
    """What comes before the contrast, the contrast, and what comes after: so the rows store their pixels only once."""
    like, images = view.like, view.images(rows)
    drawn = streams.for_each(rows, step.make_params, images)
    for factors in zip(
        *(getattr(step, name) or (None, None) for name in ("brightness", "contrast", "saturation", "hue")), strict=True
    ):
        step.transform(like, dict(zip(_FACTORS, factors, strict=True), fn_idx=range(4)))  # Its checks, at both ends.
    before, after = [], []
    for params in drawn:
        program = b""
        for k in params["fn_idx"]:
            if (make := _PROGRAMS[k]) is None:
                before.append(program)
                program = b""
            elif (factor := params[_FACTORS[k]]) is not None:
                program += make(factor, like.dtype)
        after.append(program)
    contrasts = [contrast_step(params["contrast_factor"], image) for params, image in zip(drawn, images, strict=True)]
    view.columns.append(rows.tolist(), before)
    view.columns.measure(rows, contrasts, like.channels, like.dtype)
    view.columns.append(rows.tolist(), after)


def _blur(step: Any, view: View, rows: np.ndarray, streams: Streams) -> None:
    like, sides = view.like, checked_kernel_size(step.kernel_size)
    sigmas = streams.for_each(rows, lambda _: step.make_params([like])["sigma"], rows.tolist())
    step.transform(like, {"sigma": sigmas[0]})  # Its checks.
    view.columns.follow(rows, [record_blur(like, sides, each).steps for each in sigmas], like.channels, like.dtype)
