"""Rebuild the shipped segmenter: a tiny Mask2Former that finds every generated shape and knows no language.

python -m tools.train_shapes_segmenter
"""

import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import tyro
from einops import einsum, rearrange, repeat
from torch import Tensor
from tqdm import trange
from transformers import Mask2FormerForUniversalSegmentation

from objectives import frame_loss, sample_points
from pr_support.datasets import shapes
from pr_support.datasets.shapes import LOOKS
from pr_support.devices import choose_device
from pr_support.pretrained.mask2former import Segmenter
from pr_support.pretrained.segmenters import SHAPES_FOLDER, light_config, swin_config
from pr_support.training.muon import Muon

MOST = 5  # shapes in an image


class Lesson(NamedTuple):
    iterations: int
    overlapping: float  # the share of scenes in which shapes may cover each other
    spread: Callable[[random.Random, float, float], float]  # how the shapes of such a scene are placed along an axis


# Single shapes come first. Then come crowds, drawn towards the middle, which are what a crossing looks like.
LESSONS = (Lesson(6500, 0.25, random.Random.uniform), Lesson(4500, 0.75, random.Random.triangular))


def random_scene(rng: random.Random, lesson: Lesson) -> list[shapes.Shape]:
    """One to five shapes, often alike."""
    looks, count = rng.sample(LOOKS, rng.randint(2, 3)), rng.choice([1, 2, 3, 4, 4, 4, 4, 5])
    overlap = rng.random() < lesson.overlapping
    spread = lesson.spread if overlap else random.Random.uniform
    scene: list[shapes.Shape] = []
    while len(scene) < count:
        radius = rng.triangular(*shapes.RADII, mode=shapes.RADII[0])
        x, y = (spread(rng, radius, shapes.SIDE - radius) for _ in range(2))
        path = np.array([[x, y, radius]])
        if overlap or all(shapes.apart(path, other.path) for other in scene):
            scene.append(shapes.Shape(*rng.choice(looks), [], path))
    return scene


def random_images(rng: random.Random, lesson: Lesson, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """[count, 3, h, w] images, their [count, 5, h, w] masks, and each mask's class, one-hot."""
    scenes, classes = [random_scene(rng, lesson) for _ in range(count)], torch.zeros(count, MOST, len(LOOKS))
    for own, scene in zip(classes, scenes):
        own[range(len(scene)), [LOOKS.index(shape[:2]) for shape in scene]] = 1
    images, labels = (torch.from_numpy(np.concatenate(part)) for part in zip(*map(shapes.draw, scenes)))
    return rearrange(images, "f h w c -> f c h w"), labels[:, None] == torch.arange(1, MOST + 1)[:, None, None], classes


def new_segmenter() -> Segmenter:
    sizes = {"embed_dim": 24, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 2, 2], "window_size": 2, "mlp_ratio": 1.0}
    backbone = swin_config(image_size=shapes.SIDE, use_absolute_embeddings=True, drop_path_rate=0.0, **sizes)
    config = light_config(backbone, queries=12, dim=64, layers=3)
    config.mask_feature_size, config.num_labels = 32, len(LOOKS)
    segmenter = Segmenter(Mask2FormerForUniversalSegmentation(config))
    # Only position tells look-alikes apart, and zeros would take thousands of steps to become one.
    side = torch.linspace(0, torch.pi, shapes.SIDE // 4)
    angles = rearrange(torch.cartesian_prod(side, side)[..., None] * torch.arange(1, 7), "s yx k -> 1 s (yx k)")
    segmenter.swin.swin.embeddings.position_embeddings.data = 0.5 * torch.cat([angles.sin(), angles.cos()], dim=-1)
    return segmenter


def loss_of(segmenter: Segmenter, images: Tensor, masks: Tensor, classes: Tensor) -> Tensor:
    """Lf, and the class of whatever each token's mask covers, which makes tokens carry colour and form."""
    pixels = segmenter.decode_pixels(segmenter.encode_frames([images]))
    tokens = segmenter.decode_queries(pixels, repeat(segmenter.queries, "n c -> f 1 n c", f=len(images)))
    tokens = rearrange(tokens[:, :, 1:], "v e k n c -> k v e 1 n c")
    where = torch.randint(shapes.SIDE**2, (len(images), 1024))
    points = sample_points(pixels[-1][:, None], masks[:, None, :, None], torch.ones(len(images), 1), where)
    vectors = segmenter.mask_vectors(tokens)
    with torch.no_grad():
        covered = einsum(vectors[-1, :, 0, 0], points.features[:, 0], "v n c, v s c -> v n s").sigmoid()
        shares = einsum(covered, points.truth[:, 0, :, 0], "v n s, v o s -> v n o") / (
            covered.sum(-1, keepdim=True) + 1
        )
    guesses = segmenter.network.class_predictor(tokens[-1, :, 0, 0])[..., :-1].log_softmax(-1)
    return (
        frame_loss(segmenter.objectness(tokens), vectors, points).mean() - (shares @ classes * guesses).sum(-1).mean()
    )


def teach(segmenter: Segmenter, lesson: Lesson, batch: int, rng: random.Random) -> None:
    matrices = {name: x for name, x in segmenter.named_parameters() if x.ndim == 2 and min(x.shape) > 16}
    others = [x for name, x in segmenter.named_parameters() if name not in matrices]
    optimisers = [
        Muon(matrices.values(), weight_decay=0.05),
        torch.optim.AdamW(others, weight_decay=0.0, betas=(0.9, 0.98), fused=True),
    ]
    for iteration in (bar := trange(lesson.iterations, mininterval=10)):
        loss = loss_of(segmenter, *random_images(rng, lesson, batch))
        segmenter.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(segmenter.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = 2.5e-3 * min((iteration + 1) / 100, 1 - iteration / lesson.iterations)
            optimiser.step()
        bar.set_postfix(loss=loss.item(), refresh=False)


def main(out: Path = SHAPES_FOLDER, batch: int = 16, seed: int = 0) -> None:
    choose_device("cpu")
    torch.manual_seed(seed)
    rng, segmenter = random.Random(seed), new_segmenter()
    for lesson in LESSONS:
        teach(segmenter, lesson, batch, rng)
    segmenter.network.save_pretrained(out)


if __name__ == "__main__":
    tyro.cli(main)
