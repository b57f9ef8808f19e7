import pytest
from mask_samples import NAMES, save_mevis

from pr_support.datasets.masks import Expression, MaskSplit, MaskVideo
from pr_support.datasets.rvos import hold_out, read_splits


def split_of(texts, labelled=(0, 2, 4)):
    videos = [MaskVideo(str(i), None, NAMES, (Expression("0", t, ()),), labelled, None) for i, t in enumerate(texts)]
    return MaskSplit("own", videos)


def names(splits):
    return [[video.name for video in split] for split in splits]


@pytest.mark.parametrize(("videos", "sizes"), [(3, [2, 0, 1]), (5, [3, 1, 1]), (200, [152, 8, 40])])
def test_parts_are_disjoint_and_depend_only_on_the_seed(videos, sizes):
    split = split_of(["a cat"] * videos)
    parts = names(hold_out(split, None, seed=1))
    assert [len(part) for part in parts] == sizes and len({name for part in parts for name in part}) == videos
    assert parts == names(hold_out(split, None, seed=1))


@pytest.mark.parametrize("seed", range(5))
def test_no_word_is_lost_to_training_if_that_can_be_helped(seed):
    train = hold_out(split_of(["a yak", "a cat", "a cat", "a dog", "a dog"]), None, seed).train
    assert sorted(video.expressions[0].text for video in train) == ["a cat", "a dog", "a yak"]


def test_a_single_video_gives_up_its_later_labels_and_says_so(caplog):
    train, validation, test = hold_out(split_of(["a cat"]), None, 0)
    assert (train[0].labelled, validation, test[0].labelled) == ((0, 2), (), (4,))
    assert "last third" in caplog.text


def test_a_single_label_is_trained_on_and_it_says_so(caplog):
    assert names(hold_out(split_of(["a cat"], labelled=(3,)), None, 0)) == [["0"], [], []]
    assert "no labelled frame can be kept" in caplog.text


def test_mevis_is_tested_on_valid_u_and_validated_on_part_of_train(tmp_path):
    save_mevis(tmp_path / "train", "abcd")
    save_mevis(tmp_path / "valid_u", "u")
    train, validation, test = names(read_splits(tmp_path))
    assert (sorted(train + validation), len(validation), test) == (list("abcd"), 1, ["u"])


def test_the_only_video_of_its_objects_stays_in_training(reference_data):
    assert all("dogs-jump" in names(read_splits(reference_data / "davis-mini", seed))[0] for seed in range(12))
