"""The wordings and their descriptions are model-written."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk import Tree

from planner import Planner, decompose
from pr_support.parsing.drawing import draw_tree
from pr_support.parsing.requests import description_in
from pr_support.parsing.words import MAX_WORDS, is_mark, split_words

THINGS = ["the red circle that rises and then shrinks", "a man in a hat walking left", "the dog that doesn't bark"]
ABOUT_A_THING = [
    "Find {}.",
    "FIND {}!",
    "Where is {}?",
    "Where's {} in this video?",
    "please segment {}",
    "Track {}, thanks",
    'Highlight "{}"',
    "Could you please point out {}?",
    "I'm looking for {}",
    "I'd like to see {}",
    "Tell me where {} is",
    "Show me {}",
    "Give me a mask of {}",
    "Search the video for {}",
    "Watch the clip and find {}",
    "Find and segment {}",
    "Find {} and segment it",
    "Which one is {}?",
    "Is there {}?",
    "Do you see {}?",
    "the first time we see {}",
    "{}, where is it?",
    "Hi! Can you segment {}? Please output segmentation mask.",
]
EVENT = "the woman opens the door and sits down"
ABOUT_A_MOMENT = [
    "when {}",
    "the moment when {}",
    "the last time {}",
    "Find the part of the video where {}",
    "Determine when {}",
    "Skip ahead to where {}",
    "Can you tell me when {}?",
    "I was wondering when {}",
    "Return the time span in which {}",
]
REWORDED = {
    "Which goat(s) jumped?": "the goat jumped",
    "Which of the dogs is running?": "one of the dogs is running",
    "Which ball does the boy kick?": "the ball that the boy kick",
    "Locate a red car": "a red car",
    "Find two dogs": "two dogs",
    "What is the man holding?": "the object that the man is holding",
    "Who is the dog chasing?": "the person that the dog is chasing",
    "Who is the tall man waving?": "the tall man waving",
    "Who opens the door?": "the person opens the door",
    "What is moving left?": "the object is moving left",
    "When does the man sit down?": "the man sit down",
    "At what point is the door opened?": "the door opened",
    "Did the cat jump?": "the cat jump",
    "A man walks in. Find him.": "A man walks in",
    "Find the girl whose dogs follow her": "the girl whose dogs follow her",
    "Find the man who says hello": "the man who says hello",
    "Segment the mask": "the mask",
}
NO_REQUESTS = [
    "take out the knife",
    "select a knife",
    "looking for a towel",
    "find a knife and cut the leek",
    "select a carrot",
    "get a plate",
    "Locate the knife and place it on the counter.",
    "Obtain a cup. Rinse if necessary.",
    "please wash the plate that is on the table",
    "let's cut the onion",
    "put the mask on the table",
    "does the dishes",
    "flip when the egg is done",
    "add what is left",
    "When the egg is done, he takes it out.",
    "circle that rises",
    "circle moving left in the video",
    "segment of orange falling",
    "the part of the car that moves",
    "the person finds the keys",
    "Find it.",  # nothing would be left
]


@pytest.mark.parametrize(
    ("request_", "description"),
    [
        *((wording.format(thing), thing) for wording in ABOUT_A_THING for thing in THINGS),
        *((wording.format(EVENT), EVENT) for wording in ABOUT_A_MOMENT),
        *REWORDED.items(),
    ],
)
def test_a_request_gets_exactly_the_plan_of_its_description(request_, description):
    plan, plain = Planner().plan_many([request_, description])
    assert plan == plain
    assert list(plain[0].words) == split_words(description)


@pytest.mark.parametrize("text", NO_REQUESTS)
def test_an_action_or_a_description_keeps_every_word(text):
    assert list(Planner()(text)[0].words) == split_words(text)


def test_the_papers_opening_query_is_about_the_person():
    plan = Planner()(
        "Find in video a person wearing a red jacket enters the room, picks up a black bag, "
        "and exits through the left door"
    )
    assert {step.noun for step in plan} == {"a person"}
    verbs = ["wearing a red jacket", "enters the room", "picks up a black bag", "exits through the left door"]
    assert [step.verb for step in plan] == verbs


@pytest.mark.parametrize("reading", ["pseudo-code", "prose"])
def test_the_literal_readings_take_a_request_as_typed(reading):
    assert Planner(reading=reading)("Find the dog")[0].words == ("Find", "the", "dog")


def test_the_tree_of_a_request_is_the_one_that_its_plan_points_into():
    [tree], plan = Planner().trees(["Where is the dog that jumps?"]), Planner()("Where is the dog that jumps?")
    assert decompose(tree) == plan
    assert tree.leaves()[plan[0].verb_positions[0]] == "jumps"
    assert "<- N1" in draw_tree(tree, plan)


def flat(words, label="SQ"):
    return Tree("ROOT", [Tree(label, [Tree("VB", [word]) for word in words])])


ASKING_WORDS = "find segment please which who when where is does the it me time of in video can you not n't , ( s )"


@settings(max_examples=500)
@given(st.lists(st.sampled_from(ASKING_WORDS.split()), max_size=8), st.sampled_from(["S", "SQ", "SBAR"]))
def test_any_words_leave_a_description_and_lose_no_negation_or_action(words, label):
    found = description_in(flat([*words, "dog", "not", "jumping"], label))
    assert found[-2:] == ["not", "jumping"]
    assert not all(map(is_mark, description_in(flat([*words, "it"], label))))


@pytest.mark.parametrize("repeated", ["the", ",", "please", "in the video", "can you", "when", "find the video and"])
def test_the_patterns_stay_quick_on_the_longest_text(repeated):
    words = ["find", *repeated.split() * (MAX_WORDS // len(repeated.split())), "dog"]
    start = time.process_time()
    assert description_in(flat(words))[-1] == description_in(flat(words[1:]))[-1] == "dog"
    assert time.process_time() - start < 2
