"""§4's construction of MeViS-X: long expressions, merged by a language model from the short ones that share a target.

    python -m tools.extension build SPLIT --out DIR
    python -m tools.extension review SHEET...

The result is model-written, and is not the authors' MeViS-X. See docs/extended-benchmark.md.
"""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

import tyro

from planner import Planner
from pr_support.commands import run
from pr_support.datasets.rvos import read_labelled_split, read_split
from pr_support.datasets.rvos.benchmarks import mevis_file
from pr_support.errors import InputError
from pr_support.outputs import whole
from tools.extension.layout import NOTICE, write_rejected, write_split
from tools.extension.merging import Plan, Statistics, Write, merge, statistics
from tools.extension.review import verdicts, write_review

PAPER = {"the paper's valid_u": Statistics(50, 183, 793, 7.7), "the paper's MeViS-X": Statistics(50, 183, 2374, 17.9)}


@dataclass(frozen=True)
class Settings:
    model: str = "Qwen/Qwen2.5-7B-Instruct"
    """An instruction-tuned model with a chat template: its Hugging Face id or its folder."""
    per_expression: int = 3
    """The most merges to try for each expression. Table 1 has three times as many sentences after extension."""
    review_percent: float = 2.0
    """The share of the kept expressions that goes on the review sheet, as in the paper."""
    seed: int = 0
    device: str | None = None
    """cpu, cuda or cuda:N. By default the GPU, if there is one."""


def extend(split: Path, out: Path, settings: Settings, write: Write, plan: Plan) -> None:
    if settings.per_expression < 1 or not 0 < settings.review_percent <= 100:
        raise InputError("--per-expression must be at least 1, and --review-percent above 0 and at most 100")
    source = read_labelled_split(split)
    if not source.layout.startswith("mevis") or (meta := mevis_file(split)) is None:
        raise InputError(f"{split}: expected MeViS's layout, found {source.layout}")
    for video in source.videos:  # the review's pictures need the frames, and come after the slow part
        video.video.check()
    with whole(out) as draft:
        candidates = merge(source.videos, write, plan, settings.per_expression, settings.seed)
        kept = [candidate for candidate in candidates if candidate.fault is None]
        print(f"Kept {len(kept)} of {len(candidates)} paraphrases.")
        for fault, count in Counter(candidate.fault for candidate in candidates if candidate.fault).most_common():
            print(f"{count:6} rejected: {fault}")
        if not kept:
            raise InputError(f"no paraphrase by '{settings.model}' passed the checks; try a larger model")
        draft.mkdir()
        write_split(meta, draft, kept, asdict(settings))
        write_rejected(draft / "rejected.jsonl", candidates)
        write_review(draft / "review", kept, settings.review_percent, settings.seed)
        table = {"source": statistics(source.videos), "extended": statistics(read_split(draft).videos)} | PAPER

    print(f"\n{'':20}{'videos':>8}{'masks':>8}{'sentences':>11}{'mean words':>12}")
    for name, row in table.items():
        print(f"{name:20}{row.videos:8}{row.masks:8}{row.sentences:11}{row.length:12.1f}")
    print(f"\n{NOTICE}\nGive each reviewer a copy of {out / 'review'}.")


def build(split: Path, /, out: Path, settings: tyro.conf.OmitArgPrefixes[Settings]) -> None:
    """Build an extended split and its review sheet.

    Args:
        split: A split in MeViS's layout that has masks, such as valid_u.
        out: A new folder.
    """
    # These import torch and transformers, which `review` and --help need not wait for.
    from pr_support.devices import choose_device
    from tools.extension.writer import write

    choose_device(settings.device)
    extend(split, out, settings, lambda groups: write(groups, settings.model), Planner().plan_many)


def review(sheets: list[Path], /) -> None:
    """Print approval rates and Cohen's kappa.

    Args:
        sheets: One filled-in sheet for each reviewer.
    """
    if not sheets:
        raise InputError("name at least one filled-in sheet")
    for question, (approval, kappa) in verdicts(sheets).items():
        print(f"{question:8}{approval:6.1f}% approved, kappa {'undefined' if kappa is None else f'{kappa:.4f}'}")


if __name__ == "__main__":
    run(lambda: tyro.extras.subcommand_cli_from_dict({"build": build, "review": review}, description=__doc__))
