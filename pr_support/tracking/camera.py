"""The camera's own motion, by phase correlation. A camera often follows what moves, which then seems to stay put."""

import torch
import torch.nn.functional as F
from torch import Tensor

SIDE = 192  # frames are compared as grey squares of this side
FINEST = 0.2  # cycles a pixel: finer detail is mostly noise and blur
AT_REST = 2.0  # by which rest is preferred, so that a shadow that crosses a bare floor does not move the camera
LEAST_PEAK = 8.0  # standard deviations; below that two frames share no background, as at a cut


def background(frame: Tensor, boxes: Tensor) -> Tensor:
    """The spectrum of a uint8 [3, h, w] frame's detail outside [n, 4] boxes, which run from 0 to 1."""
    grey = F.adaptive_avg_pool2d(frame.cpu().float().mean(0)[None, None], SIDE)
    detail = grey - F.avg_pool2d(grey, 9, stride=1, padding=4, count_include_pad=False)
    outside = torch.ones_like(grey)
    for left, top, right, bottom in (boxes * SIDE).round().long().tolist():
        outside[..., top:bottom, left:right] = 0
    window = torch.hann_window(SIDE).sqrt()
    return torch.fft.rfft2((detail * outside)[0, 0] * window * window[:, None])


def shift(before: Tensor, after: Tensor) -> Tensor:
    """How far the background moved between two spectra: x and y, in frame widths and heights."""
    cross = after * before.conj()
    frequency = torch.hypot(torch.fft.fftfreq(SIDE)[:, None], torch.fft.rfftfreq(SIDE))
    weights = (-((frequency / FINEST) ** 2)).exp()
    match = torch.fft.fftshift(torch.fft.irfft2(weights * cross / (cross.abs() + 1e-6)))
    if match.max() <= LEAST_PEAK * match.std():
        return torch.zeros(2)
    favoured = match.clone()
    favoured[SIDE // 2, SIDE // 2] *= AT_REST
    row, column = torch.unravel_index(favoured.argmax(), match.shape)
    near = torch.arange(-1, 2)
    peak = match[(row + near[:, None]) % SIDE, (column + near) % SIDE].clamp(min=0)
    x, y = column + peak.sum(0) @ near.float() / peak.sum(), row + peak.sum(1) @ near.float() / peak.sum()
    return (torch.stack([x, y]) - SIDE // 2) / SIDE
