import sys
from functools import cache
from types import SimpleNamespace

import nltk
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nltk import Tree

from planner import Planner, decompose
from pr_support.errors import InputError
from pr_support.parsing import words
from pr_support.parsing.berkeley import MODEL, BerkeleyParser
from pr_support.parsing.chart import WEIGHTS, ChartParser, cky
from pr_support.parsing.drawing import draw_tree
from pr_support.parsing.parsers import load_parser
from tools.parser import captions
from tools.parser import train as train_parser
from tools.parser.labelled_plans import is_right, percent_right
from tools.parser.measure import build_benepar
from tools.parser.treebank import bracket_f1, read_trees

PANDA = Tree.fromstring(
    "(ROOT (S (NP (NN panda)) (VP (VP (VBG lying) (PRT (RP down))) (CC and) (VP (VBG eating)))))",
)


@pytest.mark.parametrize(
    ("text", "split"),
    [
        ("It isn’t Ann’s.", "It is n't Ann 's ."),
        ("DON'T, cannot", "DO N'T , can not"),
        ("\ufeffthe\u00a0 left-most\r\ncafe\u0301\x1b", "the left-most café"),
        ("“1.5 kg” (o'clock)…", '" 1.5 kg " ( o\'clock ) ...'),
        ("dog🐶👍🏽 runs", "dog 🐶👍🏽 runs"),
    ],
)
def test_text_is_split_as_the_treebank_splits_it(text, split):
    assert words.split_words(text) == split.split()


@given(st.text("ab1_ \n'.,-/(é🐶ntN", max_size=20))
def test_splitting_drops_nothing_but_spaces(text):
    assert "".join(words.split_words(text + "a")) == "".join(text.split()) + "a"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (" \n\u200b", "empty"),
        ("?!", "no words"),
        ("a " * 401, "401 words"),
        ("a" * 10**7, "characters"),
        ("caf\udce9", "UTF-8"),
    ],
    ids=range(6),
)
def test_unusable_text_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        words.split_words(text)


def test_sentences_end_at_closing_marks_only():
    split = words.split_words('"Dr. Li adds 1.5 g, e.g. salt." he stirs; waits?! (done)')
    sentences = [" ".join(split[span]) for span in words.sentence_spans(split)]
    assert sentences == ["Dr. Li adds 1.5 g , e.g. salt", "he stirs", "waits", "done"]


@given(st.integers(1, 7), st.integers(0, 99))
def test_cky_finds_the_best_of_all_binary_trees(length, seed):
    gains = np.random.default_rng(seed).normal(size=(2, length, length + 1))
    for gain, splits in zip(gains, cky(gains)):

        @cache
        def totals(i, j, gain=gain):
            below = [a + b for k in range(i + 1, j) for a in totals(i, k) for b in totals(k, j)]
            return [gain[i, j] + total for total in below or [0]]

        def chosen(i, j, gain=gain, splits=splits):
            return gain[i, j] + (chosen(i, splits[i, j]) + chosen(splits[i, j], j) if j - i > 1 else 0)

        assert chosen(0, length) == pytest.approx(max(totals(0, length)))


def test_bracket_f1_counts_labelled_phrases_and_skips_punctuation():
    truth = Tree.fromstring("(ROOT (S (NP (NN a)) (VP (VB b) (NP (NN c))) (. .)))")
    guess = Tree.fromstring("(ROOT (S (NP (NN a)) (VP (VB b) (ADVP (NN c)) (. .))))")
    assert bracket_f1([truth], [guess]) == 75


def test_a_faulty_treebank_is_named(tmp_path):
    with pytest.raises(InputError, match="no trees"):
        read_trees(tmp_path, "test")
    (tmp_path / "a.test.ptb").write_text("(ROOT (NP (NN a))")
    with pytest.raises(InputError, match=r"a\.test\.ptb"):
        read_trees(tmp_path, "test")


def test_shipped_weights_are_small():
    assert WEIGHTS.stat().st_size <= 5_000_000


def test_shipped_weights_parse_a_fifth_of_the_test_trees_well(reference_data):
    truths = read_trees(reference_data / "treebank", "test")[::5]
    assert bracket_f1(truths, ChartParser.load().parse([tree.leaves() for tree in truths])) >= 90


def test_loading_the_parser_draws_no_random_numbers():
    before = torch.get_rng_state()
    ChartParser.load()
    assert torch.equal(before, torch.get_rng_state())


def test_training_learns_its_trees(tmp_path):
    (tmp_path / "a.train.ptb").write_text(PANDA.pformat(margin=999))
    train_parser.main(tmp_path, out=tmp_path / "weights", generated=0, epochs=40)
    assert ChartParser.load(tmp_path / "weights").parse([PANDA.leaves()]) == [PANDA]


def test_generated_captions_depend_on_the_seed_and_tag_every_word():
    generated = captions.generate(200, seed=0)
    assert generated == captions.generate(200, seed=0) != captions.generate(200, seed=1)
    for node in (node for tree in generated for node in tree.subtrees()):
        assert node.label() and len(node) and (len(node) == 1 or all(isinstance(child, Tree) for child in node))


@pytest.mark.parametrize(
    ("entry", "forms"),
    [
        ("stop", "stops stopping stopped stopped"),
        ("carry", "carries carrying carried carried"),
        ("move", "moves moving moved moved"),
        ("go/went/gone", "goes going went gone"),
        ("lie/lay/lain", "lies lying lay lain"),
    ],
)
def test_verbs_are_inflected(entry, forms):
    assert [captions.inflect(entry, tag) for tag in ("VBZ", "VBG", "VBD", "VBN")] == forms.split()


@pytest.mark.parametrize(
    ("plan", "right"),
    [
        ([("the cat", "doesn't sit"), ("it", "runs off")], True),
        ([("the cat", "sit"), ("it", "runs")], False),
        ([("the cat", "doesn't sit but runs"), ("it", "runs")], False),
        ([("the cat that runs", "doesn't sit"), ("it", "runs")], False),
        ([("the dog", "doesn't sit"), ("it", "runs")], False),
        ([("the cat", "doesn't sit")], False),
    ],
)
def test_a_plan_is_right_only_if_every_step_is(plan, right):
    assert is_right(plan, "cat:sit+n't | cat/it:runs") == right


@pytest.mark.parametrize(
    "text", ["source\tsteps\na\tc:d", "source\texpression\tsteps", "source\texpression\tsteps\na\tb\tc"]
)
def test_a_faulty_table_of_plans_is_named(tmp_path, text):
    (tmp_path / "plans.tsv").write_text(text)
    with pytest.raises(InputError, match=r"plans\.tsv"):
        percent_right(tmp_path / "plans.tsv", Planner())


def test_the_drawing_marks_each_steps_phrases():
    assert draw_tree(PANDA, decompose(PANDA)).splitlines() == [
        "ROOT",
        "`- S",
        "   |- NP  <- N1 N2",
        "   |  `- NN panda",
        "   `- VP",
        "      |- VP  <- V1",
        "      |  |- VBG lying",
        "      |  `- PRT",
        "      |     `- RP down",
        "      |- CC and",
        "      `- VP  <- V2",
        "         `- VBG eating",
    ]


@pytest.fixture
def nltk_data(tmp_path, monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path)])
    yield tmp_path
    load_parser.cache_clear()


@pytest.mark.filterwarnings("ignore:.*arg_constraints")
def test_benepar_plans_with_a_model_in_its_own_format(nltk_data):
    torch.manual_seed(0)
    folder = nltk_data / "models" / MODEL
    sizes = {"d_model": 32, "num_layers": 1, "num_heads": 2, "d_kv": 8, "d_ff": 32, "d_label_hidden": 32}
    t5_sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 2, "num_layers": 1, "num_decoder_layers": 1}
    model = build_benepar(folder, ["", "S", "NP", "VP", "PRT"], ["NN", "VBG", "RP", "CC"], sizes, **t5_sizes).eval()
    tree = Tree("TOP", list(PANDA))
    example = SimpleNamespace(words=tree.leaves(), space_after=[True] * 4 + [False], tree=tree, pos=tree.pos)
    [(_, batch)] = model.encode_and_collate_subbatches([example], 100)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        model.compute_loss(batch).backward()
        optimizer.step()
    torch.save(model.state_dict(), folder / "benepar_model.bin")

    with torch.inference_mode():
        plan, odd = Planner("benepar").plan_many(["PANDA lying down and eating.", "café (🐶) isn’t ❤️ \ufe0f"])
    assert [(step.noun, step.verb) for step in plan] == [("PANDA", "lying down"), ("PANDA", "eating")]
    assert odd[0].words[:5] == ("café", "(", "🐶", ")", "is")

    dtypes = set()
    scorer = load_parser("benepar").__self__.parser._parser.f_label
    scorer.register_forward_hook(lambda module, inputs, scores: dtypes.add(scores.dtype))
    with torch.autocast("cpu"):
        assert Planner("benepar")("PANDA lying down and eating.") == plan
    assert dtypes == {torch.float32}
    with pytest.raises(InputError, match="exceeds the maximum"):
        Planner("benepar")("xqzjxqzj " * 200)


def test_a_missing_benepar_model_or_package_gives_the_command(nltk_data, monkeypatch):
    with pytest.raises(InputError, match=r"benepar\.download\('benepar_en3'\)"):
        BerkeleyParser()
    monkeypatch.setitem(sys.modules, "benepar", None)
    with pytest.raises(InputError, match="pip install benepar"):
        BerkeleyParser()
