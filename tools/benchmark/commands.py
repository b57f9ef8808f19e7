"""Whole commands, each in a process of its own, on small and large inputs. The ready models do the work."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

from pr_support.devices import default_device
from pr_support.video import open_video
from pr_support.video.writer import video_writer
from tools.benchmark.ready import FPS, TEXTS, VIDEO
from tools.benchmark.rvos import generated_texts

SIZE = 1080, 1920
# A small process stands between, because Linux starts a child's peak memory at its parent's.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def write_video(frames: Path, path: Path, seconds: int) -> None:
    """The frames, enlarged, and played forwards and backwards in turn."""
    video = open_video(frames)
    pictures = list(video.frames(range(len(video)), SIZE))
    with video_writer(path, SIZE) as write:
        for index, picture in enumerate(islice(cycle(pictures + pictures[-2:0:-1]), FPS * seconds)):
            write(picture, index / FPS)


def cost(*words: object) -> str:
    """Of `predict.py` with these arguments."""
    command = [sys.executable, "-m", "predict", *map(str, words), "--device", str(default_device())]
    seconds, kilobytes = map(float, subprocess.check_output([sys.executable, "-c", MEASURE, *command]).split())
    return f"{seconds:.1f} CPU-seconds, {1024 * kilobytes / 1e9:.1f} GB"


def time_commands(davis: Path, lengths: Sequence[int]) -> Iterator[str]:
    for count in (1, 1000):
        yield f"plan, {count} text(s): {cost('plan', *generated_texts(count))}"
    for seconds in lengths:
        with tempfile.TemporaryDirectory() as folder:
            write_video(davis / "JPEGImages/480p" / VIDEO, video := Path(folder, "video.mp4"), seconds)
            for command, *flags in (["ground"], ["segment", "--out", f"{folder}/masks"]):
                yield f"{command}, {seconds} s of 1080p: {cost(command, video, TEXTS[0], *flags)}"
