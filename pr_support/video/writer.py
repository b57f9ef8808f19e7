"""Writing an MP4 through PyAV."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from pr_support.video.images import Size

TICKS = 90_000  # to a second, in written files
ENCODING = {"preset": "ultrafast", "crf": "23"}  # x264's fastest, so that no model waits for it, at its usual quality


@contextmanager
def video_writer(
    path: Path, size: Size, pixel_aspect: Fraction = Fraction(1)
) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Yield write(frame, seconds) for an MP4 that browsers play: H.264 in 4:2:0, whose sides must be even."""
    with av.open(str(path.absolute()), "w", format="mp4", options={"movflags": "+faststart"}) as container:
        stream = container.add_stream("libx264", options=ENCODING)
        codec = stream.codec_context
        codec.height, codec.width = size[0] + size[0] % 2, size[1] + size[1] % 2
        codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, TICKS)
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.sample_aspect_ratio = pixel_aspect
        scaler, tick = VideoReformatter(), -1

        def write(pixels: np.ndarray, seconds: float) -> None:
            nonlocal tick
            if size != (codec.height, codec.width):
                pixels = np.pad(pixels, [(0, size[0] % 2), (0, size[1] % 2), (0, 0)], mode="edge")
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame = scaler.reformat(frame, format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
            frame.pts = tick = max(tick + 1, round(seconds * TICKS))
            frame.time_base = Fraction(1, TICKS)
            container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode())
