"""Two choices that only a GPU can settle: how deformable attention samples, and whether to compile the Refiner."""

from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import torch
from torch import Tensor

from pr_support.devices import default_device, mixed_precision
from pr_support.pretrained import pixel_decoder
from pr_support.pretrained.mask2former import Segmenter
from refiner import Refiner
from tools.benchmark.rvos import stock_mask2former
from tools.benchmark.timing import Ratio, on_gpu, timed


def seconds(forward: Callable[[], Tensor], backward: bool) -> float:
    def once() -> None:
        with torch.set_grad_enabled(backward), mixed_precision(default_device()):
            result = forward()
        if backward:
            result.square().mean().backward()

    return timed(once, repeats=10)[0]


def time_kernels() -> Iterator[object]:
    """At the sizes of RVOS's `paper`: one clip of six frames, with eight texts of three steps."""
    if not on_gpu():
        yield "kernels: not timed, because there is no GPU"
        return
    segmenter = Segmenter(stock_mask2former())
    with default_device(), torch.no_grad():
        maps = segmenter.encode_frames([torch.randint(256, (6, 3, 352, 640), dtype=torch.uint8)])
        refiner, tokens, (nouns, verbs) = Refiner(256, heads=8), torch.randn(8, 6, 20, 256), torch.randn(2, 8, 3, 256)

    for backward in (False, True):
        passes = "forward and backward" if backward else "forward"
        decode = partial(seconds, lambda: segmenter.decode_pixels(maps)[-1], backward)
        with mock.patch.object(pixel_decoder, "_sample_on_grid", pixel_decoder._sample_by_lookups):
            by_lookups = decode()
        yield Ratio(f"pixel decoder, {passes}, embedding_bag beside grid_sample", by_lookups, decode())

    refine = partial(seconds, partial(refiner, tokens, nouns, verbs), backward=True)
    eager = refine()
    refiner.step = torch.compile(refiner.step)  # type: ignore[method-assign]
    with_compiling, compiled = timed(refine)
    yield Ratio(f"Refiner, forward and backward, after {with_compiling:.0f} s of torch.compile", compiled, eager)
