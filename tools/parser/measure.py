"""Measure the Planner and its parser.

python -m tools.parser.measure plans PLANS.tsv    # right plans under each reading
python -m tools.parser.measure treebank FOLDER    # bracket F1 on *.test.ptb
python -m tools.parser.measure speed PLANS.tsv    # the built-in parser beside benepar
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import tyro
from transformers import AutoConfig, AutoTokenizer

from planner import READINGS, Planner
from pr_support.commands import run
from pr_support.datasets.tables import read_table
from pr_support.devices import choose_device, use_onednn
from pr_support.errors import InputError
from pr_support.parsing.berkeley import BerkeleyParser, restored_tokenizer
from pr_support.parsing.chart import ChartParser
from pr_support.parsing.words import sentence_spans, split_words
from tools.parser.labelled_plans import percent_right
from tools.parser.treebank import bracket_f1, read_trees

T5 = "google-t5/t5-small"
# benepar_en3 is "based on T5-small". The rest is benepar's recipe for English with a pretrained encoder.
SIZES = {"d_model": 1024, "num_layers": 2, "num_heads": 8, "d_kv": 64, "d_ff": 2048, "d_label_hidden": 256}


def build_benepar(folder: Path, labels: list[str], tags: list[str], sizes: dict[str, int], **t5_sizes: int) -> Any:
    """Save an untrained parser in benepar's release format, and return it. `labels` are as `ChartParser` has them."""
    from benepar import nkutil, parse_chart

    dropouts = dict.fromkeys(["morpho_emb_dropout", "relu_dropout", "residual_dropout", "attention_dropout"], 0.0)
    flags = dict.fromkeys(["use_pretrained", "use_encoder", "predict_tags", "force_root_constituent"], True)
    others = {"use_chars_lstm": False, "encoder_max_len": 512, "d_tag_hidden": 256, "tag_loss_scale": 5.0}
    hparams = {"pretrained_model": T5, **sizes, **dropouts, **flags, **others}
    vocabularies = {
        "label_vocab": {label.replace(" ", "::"): index for index, label in enumerate(labels)},
        "tag_vocab": {tag: index for index, tag in enumerate(tags)},
        "char_vocab": None,
    }
    config = AutoConfig.from_pretrained(T5, **t5_sizes)
    config.benepar = {**vocabularies, "hparams": hparams}
    config.save_pretrained(folder)
    AutoTokenizer.from_pretrained(T5).save_pretrained(folder)
    with restored_tokenizer():
        parser = parse_chart.ChartParser(
            **vocabularies, hparams=nkutil.HParams(**hparams), pretrained_model_path=str(folder)
        )
    torch.save(parser.state_dict(), folder / "benepar_model.bin")
    return parser


def plans(table: Path, /, parser: str = "builtin", device: str | None = None) -> None:
    """Score each reading on labelled plans."""
    choose_device(device, mixed=False)
    for reading in READINGS:
        scores = percent_right(table, Planner(parser, reading))
        print(f"{reading:12}", ", ".join(f"{source} {score:.0f}%" for source, score in scores.items()))


def treebank(folder: Path, /, device: str | None = None) -> None:
    """Score the built-in parser on a treebank's test files."""
    choose_device(device, mixed=False)
    truths = read_trees(folder, "test")
    guesses = ChartParser.load().parse([tree.leaves() for tree in truths])
    print(f"bracket F1 {bracket_f1(truths, guesses):.1f} on {len(truths)} trees")


def speed(table: Path, /, repeats: int = 3) -> None:
    """Time both parsers on the table's texts. benepar gets random weights in benepar_en3's architecture."""
    choose_device("cpu")  # both are timed in CPU-seconds
    texts = [split_words(row["expression"].lower()) for row in read_table(table, ["expression"])]
    if not texts:
        raise InputError(f"{table}: holds no texts")
    sentences = [words[span] for words in texts for span in sentence_spans(words)]
    builtin = ChartParser.load()
    with tempfile.TemporaryDirectory() as folder:
        build_benepar(Path(folder), builtin.labels, builtin.tags, SIZES)
        stock, tuned = BerkeleyParser(folder), BerkeleyParser(folder)
    use_onednn(tuned.parser._parser)  # shows how much of the lead is RoBERTa's faster matrix products
    parsers = {"builtin": builtin.parse, "benepar": stock.parse, "benepar with oneDNN": tuned.parse}
    rates = dict.fromkeys(parsers, 0.0)
    for _ in range(repeats):
        for name, parse in parsers.items():
            start = time.process_time()
            parse(sentences)
            rates[name] = max(rates[name], len(sentences) / (time.process_time() - start))
    for name, rate in rates.items():
        print(f"{name:20} {rate:6.1f} sentences per CPU-second; builtin is {rates['builtin'] / rate:.2f}x")


if __name__ == "__main__":
    run(lambda: tyro.extras.subcommand_cli_from_dict({"plans": plans, "treebank": treebank, "speed": speed}))
