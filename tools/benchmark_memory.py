"""Time and peak memory of `predict.py segment` on a long generated 1080p video, at the paper's model size.

python -m tools.benchmark_memory 100 1000
"""

import tempfile
from pathlib import Path

import tyro

from pr_support.datasets import shapes
from tools.benchmark_rvos import generated_texts
from tools.large_inputs import long_video, random_rvos
from tools.stopwatch import report


def main(frame_counts: list[int], /, texts: int = 4) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model, scene = random_rvos(Path(folder, "model")), shapes.generate("test", 1).videos[0].video
        for count in frame_counts:
            video = long_video(Path(folder, f"{count}.mp4"), scene, count)
            command = ["predict", "segment", video, *generated_texts(texts), "--model", model, "--out", f"{video}-out"]
            print(f"{count} frames: {report(command)}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
