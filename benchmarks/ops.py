"""The detection ops beside torchvision's, on torch tensors, at equal threads."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torchvision import ops as theirs

import gpuvision as gv
from gpuvision import ops

from ._harness import Work, interleave, print_table, print_versions, processor


def _boxes(count: int, height: int, width: int, least: int, most: int) -> Any:
    sides = least + torch.rand(count, 2) * (most - least)
    starts = torch.rand(count, 2) * (torch.tensor([width, height]) - sides)
    return torch.cat([starts, starts + sides], 1)


def _backward(forward: Callable[[Any], Any], inputs: list[Any], module: Any) -> Work:
    result = forward(module)
    return partial(torch.autograd.grad, result, inputs, torch.rand_like(result), retain_graph=True)


def _forward(forward: Callable[[Any], Any], module: Any) -> Work:
    return torch.no_grad()(partial(forward, module))


def _calling(name: str, *arguments: Any, **options: Any) -> Callable[[Any], Any]:
    return lambda module: getattr(module, name)(*arguments, **options)


def cases(device: str) -> Iterator[tuple[str, Callable[[Any], Work]]]:
    """Each is built for either module."""
    torch.manual_seed(0)
    for count in (1000, 10_000):
        boxes, scores = _boxes(count, 800, 1088, 16, 200).to(device), torch.rand(count, device=device)
        yield f"nms, {count:,} boxes", partial(_forward, _calling("nms", boxes, scores, 0.5))
    labels = torch.randint(80, (10_000,), device=device)
    yield (
        "batched_nms, 10,000 boxes in 80 classes",
        partial(_forward, _calling("batched_nms", boxes, scores, labels, 0.5)),
    )

    def random(*shape: int) -> Any:
        return torch.randn(shape, device=device, requires_grad=True)

    rois, features = [_boxes(512, 800, 1088, 32, 400).to(device)], random(1, 256, 100, 136)
    last, by_position = (
        features.detach().contiguous(memory_format=torch.channels_last).requires_grad_(),
        random(1, 245, 100, 136),
    )
    given = [random(2, 128, 50, 68), random(2, 18, 50, 68), random(128, 128, 3, 3), random(2, 9, 50, 68)]
    for name, forward, inputs in [
        ("roi_align, 512 boxes on 256x100x136", _calling("roi_align", features, rois, 7, 1 / 8, 2), [features]),
        ("roi_align, channels last", _calling("roi_align", last, rois, 7, 1 / 8, 2), [last]),
        ("roi_pool", _calling("roi_pool", features, rois, 7, 1 / 8), [features]),
        ("ps_roi_align, 245 channels", _calling("ps_roi_align", by_position, rois, 7, 1 / 8, 2), [by_position]),
        ("deform_conv2d, 3x3 on 2x128x50x68", _calling("deform_conv2d", *given[:3], padding=1, mask=given[3]), given),
    ]:
        yield name, partial(_forward, forward)
        yield (
            f"{name.partition(',')[0]}{', channels last' * ('last' in name)}, backward",
            partial(_backward, forward, inputs),
        )


def small_cases(device: str) -> Iterator[tuple[str, Callable[[Any], Work]]]:
    """Calls that have almost no work to do."""
    box, score, label = (
        torch.tensor([[1.0, 1, 6, 6]], device=device),
        torch.ones(1, device=device),
        torch.zeros(1, device=device).long(),
    )
    roi, features = torch.cat([0 * score[None], box], 1), torch.ones(1, 4, 8, 8, device=device, requires_grad=True)
    given = [
        torch.ones(shape, device=device, requires_grad=True) for shape in ((1, 2, 3, 3), (1, 18, 1, 1), (2, 2, 3, 3))
    ]
    for name, arguments in {
        "nms": (box, score, 0.5),
        "batched_nms": (box, score, label, 0.5),
        "box_iou": (box, box),
    }.items():
        yield name, partial(_forward, _calling(name, *arguments))
    for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d"):
        is_deform = name == "deform_conv2d"
        forward = _calling(name, *(given if is_deform else (features, roi, 2)))
        yield name, partial(_forward, forward)
        yield f"{name}, backward", partial(_backward, forward, given if is_deform else [features])


def compare_fixed_costs(title: str, device: str, rounds: int, wait: Work = lambda: None) -> None:
    rows = []
    for name, build in small_cases(device):
        timings = interleave({"ours": build(ops), "theirs": build(theirs)}, rounds, 200, wait)
        rows.append(
            [name, timings.median("ours") * 1e6, timings.median("theirs") * 1e6, timings.ratio("ours", "theirs")]
        )
    print_table(title, ["", "gpuvision", "torchvision", "time against torchvision's"], rows)


def compare(title: str, device: str, rounds: int, wait: Work = lambda: None) -> None:
    rows = []
    for name, build in cases(device):
        timings = interleave(
            {"ours": build(ops), "theirs": build(theirs)},
            rounds,
            1 if device == "cpu" and "1,000" not in name else 10,
            wait,
        )
        rows.append(
            [name, timings.median("ours") * 1e3, timings.median("theirs") * 1e3, timings.ratio("theirs", "ours")]
        )
    print_table(title, ["", "gpuvision", "torchvision", "speed-up"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    print(processor())
    print_versions("numba", "torch")
    gv.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    compare(f"detection ops on {options.threads} threads, ms", "cpu", options.rounds)
    compare_fixed_costs("the fixed cost of a call, us", "cpu", options.rounds)


if __name__ == "__main__":
    main()
