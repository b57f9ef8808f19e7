import pytest
from mask_samples import save_json

from pr_support.drawing.by_steps import Group, draw_steps
from pr_support.errors import InputError
from score import group_by_steps, steps_table

STEP = {"noun": "a cat", "verb": "sits"}
GROUPS = [
    Group(1, 7, {"_ours": {"J&F": 60}, r"$\base$": {"J&F": 50}}),
    Group(3, 2, {"_ours": {"J&F": 30}, r"$\base$": {"J&F": 0}}),
]


def test_texts_are_grouped_by_the_length_of_their_plans(tmp_path):
    plans = save_json(tmp_path / "p.json", [{"text": "b  c", "steps": [STEP] * 2}, {"text": "a", "steps": [STEP]}])
    assert list(group_by_steps(plans, ["b c", "a", "b c "]).items()) == [(1, [1]), (2, [0, 2])]


@pytest.mark.parametrize(
    ("plans", "cause"),
    [
        ([], "no plan for 'a'"),
        ({}, "list of plans"),
        ([{"text": "a"}], "no key 'steps'"),
        ([{"text": "a", "steps": [STEP] * n} for n in (1, 2)], "2 steps here and 1 earlier"),
    ],
)
def test_every_text_needs_one_plan(tmp_path, plans, cause):
    with pytest.raises(InputError, match=cause):
        group_by_steps(save_json(tmp_path / "p.json", plans), ["a"])


def test_table_has_counts_and_the_relative_gain():
    rows = [line.split() for line in steps_table(GROUPS, "J&F").splitlines()[1:]]
    assert rows == [["1", "7", "60.00", "50.00", "+20.0%"], ["3", "2", "30.00", "0.00", "-"]]


def test_figure_shows_the_methods_names_as_they_are(tmp_path):
    draw_steps(GROUPS, "J&F", tmp_path / "figure.svg")
    assert all(text in (tmp_path / "figure.svg").read_text() for text in ("_ours", r"$\base$", "(7)"))
