"""Time and peak memory of `predict.py segment` on a long generated 1080p video, at the paper's model size.

python -m tools.benchmark_memory 100 1000
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tyro

from planner_refiner import RVOS, RVOSConfig
from pr_support.datasets import shapes
from pr_support.pretrained.mask2former import Segmenter
from pr_support.video_files import video_writer
from tools.benchmark_rvos import generated_texts, stock_mask2former

SIZE = (1080, 1920)


def main(frame_counts: list[int], /, texts: int = 4) -> None:
    """Weights are random, and every frame lies on the model's rate, so that all of them reach the Refiner."""
    config, scene = RVOSConfig(one_target=True), list(shapes.generate("test", 1).videos[0].video.frames(size=SIZE))
    with tempfile.TemporaryDirectory() as folder:
        RVOS(config, Segmenter(stock_mask2former())).save(model := Path(folder, "model"))
        for count in frame_counts:
            with video_writer(video := Path(folder, f"{count}.mp4"), SIZE) as write:
                for index in range(count):
                    write(np.roll(scene[index % len(scene)], index, axis=1), index / config.fps)
            command = ["-m", "predict", "segment", video, *generated_texts(texts), "--model", model]
            start, process = (
                time.perf_counter(),
                subprocess.Popen([sys.executable, *map(str, command), "--out", f"{video}-out"]),
            )
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise RuntimeError(f"predict.py failed on {count} frames")
            cpu, wall = usage.ru_utime + usage.ru_stime, time.perf_counter() - start
            print(f"{count} frames: {wall:.0f} s, {cpu:.0f} CPU-s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
