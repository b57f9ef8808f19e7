"""ready-rvos beside transformers' SAM 2.1 video predictor, which has the same weights and is given the true first box.

Both start from decoded frames, with their networks loaded, and end with full-size masks. On a CPU, the times are
CPU-seconds.
"""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision.ops import masks_to_boxes

from planner_refiner import load
from pr_support.devices import default_device
from pr_support.errors import InputError
from pr_support.metrics import j_and_f
from pr_support.pretrained.frozen import as_input, load_frozen
from pr_support.video import open_video
from pr_support.video.key_frames import as_tensor
from tools.benchmark.timing import Ratio, timed

FPS = 24
VIDEO = "car-roundabout"  # of DAVIS 2016. The first text means its labelled object.
TEXTS = [
    "the car that drives to the right",
    "the parked cars",
    "the leftmost car",
    "the rightmost car",
    "the white car",
    "the car in the distance",
    "the smallest car",
    "a traffic sign",
]


def predict_video(network: Any, frames: np.ndarray, boxes: torch.Tensor) -> Iterator[np.ndarray]:
    """[objects, h, w] masks for each frame, from [objects, 4] boxes in the first, in pixels."""
    from transformers import Sam2VideoInferenceSession

    (_, h, w, _), side, device = frames.shape, network.config.image_size, network.device
    session = Sam2VideoInferenceSession(None, h, w, device, device, device, network.dtype)
    for number, box in enumerate(boxes):
        corners = (box.view(1, 1, 2, 2) * side / torch.tensor([w, h])).to(device)
        prompt = {"point_coords": corners, "point_labels": torch.tensor([[[2, 3]]], device=device)}  # a box's corners
        session.add_point_inputs(session.obj_id_to_idx(number), 0, prompt)
    session.obj_with_new_inputs = list(range(len(boxes)))
    for frame in as_tensor(frames):
        logits = network(session, frame=as_input(frame, (side, side), network)[0]).pred_masks.float()
        yield (F.interpolate(logits, (h, w), mode="bilinear")[:, 0] > 0).cpu().numpy()


def time_ready(davis: Path, baseline_frames: int) -> Iterator[object]:
    """Ours on the whole video. The predictor gets the first frames, and is timed on the last, as its memory fills."""
    from transformers import Sam2VideoModel

    video, labels = open_video(davis / "JPEGImages/480p" / VIDEO), davis / "Annotations/480p" / VIDEO
    if not 1 <= baseline_frames <= len(video):
        raise InputError(f"--baseline-frames must be from 1 to {len(video)}")
    frames = np.stack(list(video.frames()))
    truth = np.array([Image.open(labels / f"{name}.png").convert("L") for name in video.frame_names]) > 0
    model, device = load("ready-rvos"), default_device()
    clock = time.perf_counter if device.type == "cuda" else time.process_time
    model.segment(frames[:1], TEXTS[:1], one_target=True)[0]  # loads the networks

    def quality(masks: list[np.ndarray]) -> str:
        return f"{100 * np.mean([j_and_f(own[0], true) for own, true in zip(masks, truth[:baseline_frames])]):.1f}"

    def segment(count: int) -> list[np.ndarray]:
        return list(model.segment(frames, TEXTS[:count], FPS))

    ours = {count: timed(partial(segment, count), clock=clock) for count in (1, len(TEXTS))}
    first_box = masks_to_boxes(torch.from_numpy(truth[:1]))  # for every object: its cost does not depend on the box
    network = load_frozen(Sam2VideoModel, model.config.cutter)  # with the precision and the oneDNN routines of ours
    for count, (seconds, masks) in ours.items():
        stream = predict_video(network, frames[:baseline_frames], first_box.expand(count, -1))
        times, expected = zip(*(timed(partial(next, stream), clock=clock) for _ in range(baseline_frames)))
        yield Ratio(f"a frame for {count} text(s), beside the predictor", seconds / len(frames), times[-1])
        yield f"  J&F of the first text on the predictor's frames: {quality(masks)} against {quality(list(expected))}"
