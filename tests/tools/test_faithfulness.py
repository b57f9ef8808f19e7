import pytest

from tools.extension.faithfulness import Source, fault

COWS = [
    Source("two brown cows walking left then turning right", "two brown cows", ["walking left", "turning right"]),
    Source("the cows that do not eat", "the cows", ["do not eat"]),
]
GOOD = "The two brown cows that walk left and then turn right without eating."


@pytest.mark.parametrize(
    "paraphrase",
    [
        GOOD,
        "A pair of brown cows, which don’t eat, walked leftward before turning to the right",
        "2 brown cows that never ate are slowly walking left and turning right.",
    ],
)
def test_other_forms_of_the_same_words_pass(paraphrase):
    assert fault(COWS, paraphrase) is None


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("turn", "look", "drops an action"),
        ("walk left and then turn", "turn left and then walk", "reorders actions"),
        ("left", "right", "changes a direction"),
        ("left and then turn right", "right and then turn left", "changes a direction"),
        ("walk", "walk away", "changes a direction"),
        ("two", "three", "changes a number"),
        ("two ", "", "changes a number"),
        ("The two", "The 2 or 15", "changes a number"),
        ("without", "while", "changes a negation"),
        ("turn right without", "do not turn right while", "changes a negation"),
        ("walk", "cannot walk", "changes a negation"),
        ("brown", "brown and white", "changes a colour"),
        ("that walk", "and the cows that walk", "names its subject twice"),
        ("cows", "horses", "drops half of a source"),
        (" and then", ". They", "is not one sentence"),
        ("eating", "eating in a wide field on a sunny day in the hills", "adds too much"),
    ],
)
def test_one_change_of_meaning_is_rejected_by_name(old, new, reason):
    assert fault(COWS, GOOD.replace(old, new)) == reason


def test_a_copy_of_one_source_is_no_extension():
    sources = [Source("a dog running", "a dog", ["running"]), Source("a dog", "a dog", [""])]
    assert fault(sources, "A dog running.") == "is no longer than a source"


def test_counter_clockwise_is_not_clockwise():
    sources = [Source("fish swimming counter-clockwise", "fish", ["swimming counter-clockwise"])]
    assert fault(sources, "The fish that swims anticlockwise") is None
    assert fault(sources, "The fish that swims clockwise") == "changes a direction"


def test_an_object_of_the_subjects_kind_may_be_named():
    sources = [Source("cat chasing a cat", "cat", ["chasing a cat"]), Source("a small cat", "a small cat", [""])]
    assert fault(sources, "The small cat chasing another cat") is None
