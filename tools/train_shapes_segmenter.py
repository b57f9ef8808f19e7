"""Rebuild the shipped segmenter: a tiny Mask2Former that finds every generated shape and knows no language.

python -m tools.train_shapes_segmenter
"""

import random
from pathlib import Path

import numpy as np
import torch
import tyro
from einops import rearrange, repeat
from tqdm import trange
from transformers import Mask2FormerForUniversalSegmentation

from objectives import frame_loss, sample_points
from pr_support.datasets import shapes
from pr_support.pretrained.mask2former import Segmenter
from pr_support.pretrained.segmenters import SHAPES_FOLDER, light_config, swin_config


def random_images(rng: random.Random, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """[count, 3, h, w] images of one to five shapes, which may overlap, and their [count, 5, h, w] masks."""
    drawn = []
    for _ in range(count):
        looks = [(rng.choice(list(shapes.COLOURS)), rng.choice(shapes.FORMS)) for _ in range(3)]
        scene = []
        for _ in range(rng.choice([1, 2, 3, 4, 4, 4, 5, 5])):
            radius = rng.triangular(*shapes.RADII, mode=shapes.RADII[0])
            x, y = (rng.uniform(radius, shapes.SIDE - radius) for _ in range(2))
            scene.append(shapes.Shape(*rng.choice(looks), [], np.array([[x, y, radius]])))
        drawn.append(shapes.draw(scene))
    images, labels = (torch.from_numpy(np.concatenate(part)) for part in zip(*drawn))
    return rearrange(images, "f h w c -> f c h w"), labels[:, None] == torch.arange(1, 6)[:, None, None]


def new_segmenter() -> Segmenter:
    sizes = {"embed_dim": 16, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 2, 2], "window_size": 2, "mlp_ratio": 2.0}
    backbone = swin_config(image_size=shapes.SIDE, use_absolute_embeddings=True, drop_path_rate=0.0, **sizes)
    config = light_config(backbone, queries=8, dim=64, layers=3)
    config.mask_feature_size = 32
    segmenter = Segmenter(Mask2FormerForUniversalSegmentation(config))
    # Only position tells look-alikes apart, and zeros would take thousands of steps to become one.
    side = torch.linspace(0, torch.pi, shapes.SIDE // 4)
    angles = rearrange(torch.cartesian_prod(side, side)[..., None] * torch.arange(1, 5), "s yx k -> 1 s (yx k)")
    segmenter.swin.swin.embeddings.position_embeddings.data = 0.5 * torch.cat([angles.sin(), angles.cos()], dim=-1)
    return segmenter


def main(out: Path = SHAPES_FOLDER, iterations: int = 7000, batch: int = 16, seed: int = 0) -> None:
    torch.manual_seed(seed)
    rng, segmenter = random.Random(seed), new_segmenter()
    optimiser = torch.optim.AdamW(segmenter.parameters(), weight_decay=0.02, betas=(0.9, 0.98), fused=True)
    rate = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, iterations, pct_start=0.05, cycle_momentum=False)
    for _ in (bar := trange(iterations, mininterval=10)):
        images, masks = random_images(rng, batch)
        pixels = segmenter.decode_pixels(segmenter.encode_frames([images]))
        tokens = segmenter.decode_queries(pixels, repeat(segmenter.queries, "n c -> f 1 n c", f=batch))
        tokens = rearrange(tokens, "v e k n c -> k v e 1 n c")
        points = sample_points(pixels[-1][:, None], masks[:, None, :, None], torch.ones(batch, 1), count=1024)
        loss = frame_loss(segmenter.objectness(tokens), segmenter.mask_vectors(tokens), points).mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(segmenter.parameters(), 1.0)
        optimiser.step()
        rate.step()
        bar.set_postfix(loss=loss.item(), refresh=False)
    segmenter.network.save_pretrained(out)


if __name__ == "__main__":
    tyro.cli(main)
