"""Plan texts, and run a trained model on videos."""

import argparse
import os
from pathlib import Path

from pr_support import commands
from pr_support.errors import InputError


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(dest="command", required=True)

    def command(name: str, does: str, model: bool = True) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name, help=does, description=does)
        if model:
            sub.add_argument("--model", type=Path, required=True, help="the model/ folder of a training run")
        return sub

    fps, duration = "the rate of frames that come with none", "the video's length in seconds, if it was not recorded"
    sub = command("plan", "split texts into (noun phrase, verb phrase) steps", model=False)
    sub.add_argument("texts", nargs="*", metavar="TEXT")
    sub.add_argument("--file", type=Path, help="a .txt file with a text on each line, or a split or its annotations")
    sub.add_argument("--parser", choices=["builtin", "benepar"], default="builtin")
    sub.add_argument("--reading", choices=["default", "pseudo-code", "prose"], default="default", help="of Algorithm 1")
    output = sub.add_mutually_exclusive_group()
    output.add_argument("--json", dest="as_json", action="store_true", help="print what score.py --by-steps reads")
    output.add_argument("--tree", action="store_true", help="draw each tree, with the chosen phrases marked")

    sub = command("segment", "write each text's masks, and an overlay video")
    sub.add_argument("video", type=Path, metavar="VIDEO", help="a video file or a folder of frames")
    sub.add_argument("texts", nargs="+", metavar="TEXT")
    sub.add_argument("--out", type=Path, required=True, help="a new folder")
    sub.add_argument("--fps", type=float, help=fps)

    sub = command("ground", "print each text's best spans, in seconds")
    sub.add_argument("source", type=Path, metavar="VIDEO_OR_FEATURES")
    sub.add_argument("texts", nargs="+", metavar="TEXT")
    sub.add_argument("--video", help="which video, in a file or folder that holds the features of several")
    sub.add_argument("--duration", type=float, help=duration)
    sub.add_argument("--top", type=int, default=5, help="spans for each text")
    sub.add_argument("--out", type=Path, help="a new .png file, for a picture of the scores along the timeline")

    sub = command("split", "predict a whole split, in its benchmark's submission format")
    sub.add_argument("split", type=Path, metavar="SPLIT", help="a split's folder (RVOS) or annotation file (VTG)")
    sub.add_argument("--out", type=Path, required=True, help="a new folder")
    sub.add_argument("--features", type=Path, help="the videos' features (VTG)")

    sub = command("explain", "draw, step by step, the attention and the prediction so far")
    sub.add_argument("source", type=Path, metavar="VIDEO", help="a video or, for VTG, its features")
    sub.add_argument("text", metavar="TEXT")
    sub.add_argument("--out", type=Path, required=True, help="a new folder")
    sub.add_argument("--fps", type=float, help=f"{fps} (RVOS)")
    sub.add_argument("--duration", type=float, help=f"{duration} (VTG)")

    sub = command("extract", "make features for train_vtg.py from videos", model=False)
    sub.add_argument("videos", type=Path, nargs="+", metavar="VIDEO")
    sub.add_argument("--out", type=Path, required=True, help="a new HDF5 file")
    sub.add_argument("--extractor", default="facebook/dinov2-small", help="an image backbone, or the C3D file's path")
    sub.add_argument("--fps", type=float, help=fps)
    return parser


def dispatch() -> None:
    options = vars(arguments().parse_args())  # before anything heavy is imported, so that --help is instant
    name = options.pop("command")
    if files := [text for text in options.get("texts", []) if Path(text).suffix and os.path.isfile(text)]:
        raise InputError(f"{files[0]} is a file, where a text belongs: give one video, or for plan use --file")
    from pr_support import predictions

    if name == "plan":
        from planner import Planner, decompose

        reading = options.pop("reading")
        predictions.plan(Planner(options.pop("parser"), reading), lambda tree: decompose(tree, reading), **options)
    elif name == "extract":
        predictions.extract(**options)
    else:
        from planner_refiner import load

        options["model"] = load(options["model"], task={"segment": "rvos", "ground": "vtg"}.get(name))
        getattr(predictions, name)(**options)


def main() -> None:
    commands.run(dispatch)


if __name__ == "__main__":
    main()
