"""Run a command, then print its time, its peak memory and where the time went. It needs Linux.

    python -m tools.stopwatch predict.py segment video.mp4 "the dog" --model MODEL --out masks

The shares come from sampling the main thread, so they hold on a CPU only: a GPU works while that thread is elsewhere.
"""

import re
import runpy
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

COMMANDS = ("predict", "score", "train_rvos", "train_vtg")
# The innermost call that matches one of these decides. What matches none is reading, checking and writing files.
KINDS = {
    "start-up": r"<frozen importlib.*|.*(planner_refiner|roberta|chart)\.py:load|.*/hub\.py:.*",
    "files": r".*/(video|video_files|images|features|threads)\.py:.*",
    "model": r".*/(planner|refiner|backbones|heads|objectives|planner_refiner|optimisers)\.py:.*"
    r"|.*/pr_support/(parsing|pretrained)/.*|.*:(mask_logits|backward)|.*/extraction\.py:forward",
}


def kind_of(frame: FrameType) -> str:
    calls = (f"{call.f_code.co_filename}:{call.f_code.co_name}" for call, _ in traceback.walk_stack(frame))
    return next((kind for call in calls for kind, pattern in KINDS.items() if re.fullmatch(pattern, call)), "files")


def report(command: Sequence[object]) -> str:
    """The line that this tool prints for a command, which runs in a process of its own."""
    arguments = [sys.executable, "-m", "tools.stopwatch", *map(str, command)]
    if (done := subprocess.run(arguments, capture_output=True, text=True)).returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr}")
    return done.stdout.splitlines()[-1]


def main() -> None:
    if (command := "".join(sys.argv[1:2]).removesuffix(".py")) not in COMMANDS:
        sys.exit(f"usage: python -m tools.stopwatch {{{','.join(COMMANDS)}}} ARGUMENTS\n\n{__doc__}")
    seconds, watched, done = dict.fromkeys(KINDS, 0.0), threading.get_ident(), threading.Event()

    def sample() -> None:
        last = time.perf_counter()
        while not done.wait(0.05):
            kind, now = kind_of(sys._current_frames()[watched]), time.perf_counter()
            seconds[kind] += now - last
            last = now

    (sampler := threading.Thread(target=sample, daemon=True)).start()
    sys.argv = sys.argv[1:]
    runpy.run_module(command, run_name="__main__")
    done.set()
    sampler.join()
    status = Path("/proc/self/status").read_text()  # getrusage would report the parent's peak, if that is higher
    peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e9
    shares = ", ".join(f"{kind} {seconds[kind]:.1f} s" for kind in KINDS)
    print(f"{sum(seconds.values()):.1f} s ({shares}), {peak:.2f} GB")


if __name__ == "__main__":
    main()
