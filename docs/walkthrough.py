"""A sentence and a clip, taken through Fig. 2 one box at a time, with every shape printed.

python docs/walkthrough.py [MODEL]
"""

import sys

import torch

from backbones import Sightings, encode_plans
from heads import mask_logits
from planner_refiner import RVOS, RVOSConfig, load
from pr_support.datasets import shapes
from pr_support.pretrained.segmenters import SHAPES, start_segmenter
from pr_support.video.key_frames import KeyFrames


def show(name: str, axes: str, tensor: torch.Tensor) -> None:
    print(f"  {name:<28}", ", ".join(f"{axis}={size}" for axis, size in zip(axes.split(), tensor.shape, strict=True)))


@torch.no_grad()
def walk(model: RVOS) -> None:
    example, device = shapes.generate("test", 1).videos[0], next(model.parameters()).device
    text = max((expression.text for expression in example.expressions), key=len)

    print(f"§3.2, the Planner: {text!r}")
    (plan,) = model.plan([text])
    for step in plan:
        print(" ", step)

    print("§3.1, feature extraction")
    language = model.language(encode_plans([plan]))
    show("words F_l", "b l c", language.words)
    show("nouns N_p", "b p c", language.nouns)
    show("verbs V_p", "b p c", language.verbs)
    frames = KeyFrames(example.video, None, model.config.fps, model.config.size, texts=1)
    pixels = torch.cat(list(frames.chunks(device)))
    show("frames", "t rgb h w", pixels)
    objects = model.backbone([pixels], language)
    show("mask features", "t c h w", objects.mask_features)
    show("tokens of each layer", "t b k n c", objects.tokens)
    tracks = model.track(Sightings.of(objects.tokens[:, :, -1], objects.places, frames.times[None].to(device)))
    show("tracks O_0", "b t n c", tokens := tracks.tokens)

    print("§3.3, the Refiner")
    for p in range(len(plan)):
        tokens = model.refiner.step(tokens, language.nouns[:, p], language.verbs[:, p])
        show(f"O_{p + 1} (Eq. 2-4)", "b t n c", tokens)

    print("§3.4, the RVOS head")
    referred = model.head(tokens, tracks, language)
    show("class logits", "k b q", referred.logits)
    show("mask vectors", "k b q t c", referred.mask_vectors)
    show("masks of the first frame", "q h w", mask_logits(referred.mask_vectors[-1, 0, :, 0], objects.mask_features[0]))


if __name__ == "__main__":
    if sys.argv[1:]:
        walk(load(sys.argv[1], "rvos"))
    else:
        print("No MODEL was given, so the Refiner and the head have random weights: only the shapes mean anything.")
        walk(RVOS(RVOSConfig(size=(64, 64), tracks=5), start_segmenter(SHAPES, 12, decoders_will_train=True)))
