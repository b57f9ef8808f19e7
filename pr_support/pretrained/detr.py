"""DETR, frozen: a box around each thing in a frame. It boxes more things than it can name."""

from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights
from torchvision.ops import box_convert, nms

from pr_support.devices import full_precision
from pr_support.pretrained.frozen import as_input, load_frozen

NAME = "facebook/detr-resnet-50"
PIXELS = 480 * 854  # every frame is resized to this area: 480p is the least that DETR was trained on
KEPT = 24  # of its 100 boxes
SLIVER = 0.02  # of the frame. In an empty scene DETR draws unsure boxes thinner than this along the edges.
SAME_THING = 0.75  # the overlap from which two boxes are one
NORM_EPSILON = 1e-5  # as in DETR's batch norms


def _fold_norms(backbone: Any) -> None:
    """Merge each frozen batch norm into the convolution before it. By themselves they take a third of DETR's time."""
    for block in list(backbone.modules()):
        for (_, conv), (name, norm) in pairwise(list(block.named_children())):
            if isinstance(conv, nn.Conv2d) and hasattr(norm, "running_var"):
                norm.float()
                statistics = norm.running_mean, norm.running_var, NORM_EPSILON, norm.weight, norm.bias
                conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
                setattr(block, name, nn.Identity())


@cache
def load(name: str) -> Any:
    from transformers import DetrForObjectDetection

    # The default, a fused kernel, keeps attention's scores in float32, which steadies the boxes.
    network = load_frozen(DetrForObjectDetection, name, harmless="num_batches_tracked", attn_implementation=None)
    _fold_norms(network.model.backbone)
    network.model.backbone.to(memory_format=torch.channels_last)
    network.bbox_predictor.float()  # bf16 would round a box to 1/256 of the frame, and hide slow motion
    network.class_labels_classifier.float()
    return network


def class_names(name: str) -> list[str]:
    """COCO's numbering has gaps, which are named N/A."""
    config = load(name).config
    return [config.id2label[number] for number in range(config.num_labels)]


@torch.no_grad()
@full_precision()
def detect(name: str, frame: Tensor) -> tuple[Tensor, Tensor]:
    """A uint8 [3, h, w] frame's surest distinct boxes, [d, 4] from 0 to 1, and their [d, classes] chances."""
    network, (_, h, w) = load(name), frame.shape
    scale = (PIXELS / (h * w)) ** 0.5
    queries = network.model(as_input(frame, (round(h * scale), round(w * scale)), network)).last_hidden_state[0].float()
    boxes = box_convert(network.bbox_predictor(queries).sigmoid().cpu(), "cxcywh", "xyxy").clamp(0, 1)
    classes = network.class_labels_classifier(queries).softmax(-1)[:, :-1].cpu()  # the last class is "no object"
    chances = classes.sum(-1)
    is_sliver = (boxes[:, 2:] - boxes[:, :2]).amin(-1) < SLIVER
    kept = nms(boxes, chances, SAME_THING)
    kept = kept[(~is_sliver | (chances > 0.5))[kept]][:KEPT]
    return boxes[kept], classes[kept]
