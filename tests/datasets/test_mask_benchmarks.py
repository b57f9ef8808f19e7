from dataclasses import replace

import numpy as np
import pytest
from mask_samples import (
    NAMES,
    T,
    cut,
    edit_json,
    encode,
    indices,
    palette_image,
    perfect,
    save,
    save_json,
    save_mevis,
    save_palette,
    truth,
)

from pr_support.datasets import shapes
from pr_support.datasets.rvos import check, read_split, read_splits
from pr_support.errors import InputError


@pytest.mark.parametrize(("meta", "layout"), [("", "mevis-v1"), ("_v2", "mevis-v2"), ("_v2_release", "mevis-v2")])
def test_mevis_has_one_several_or_no_targets_and_absent_frames(tmp_path, meta, layout):
    split = read_split(save_mevis(tmp_path, meta=f"meta_expressions{meta}.json"))
    check(split)
    (video,) = split.videos
    assert (split.layout, split.has_masks, split.always_one_target, video.video.times) == (layout, True, False, None)
    assert [expression.objects for expression in video.expressions] == [("0",), ("0", "1"), ()]
    assert np.array_equal(video.masks(video.objects, video.labelled), truth())


def test_a_split_without_masks_is_read_but_not_trained_on(tmp_path):
    split = read_split(save_mevis(tmp_path, masks=False))
    assert not split.has_masks and split.videos[0].labelled == () and len(split.videos[0].expressions) == 3
    with pytest.raises(InputError, match=r"mask_dict\.json"):
        read_splits(tmp_path)


@pytest.mark.parametrize(("descriptions", "layout"), [(2, "refer-youtube-vos"), (4, "ref-davis")])
def test_palette_indices_are_objects(tmp_path, descriptions, layout):
    split = read_split(save_palette(tmp_path, descriptions=descriptions))
    check(split)
    assert (split.layout, split.always_one_target) == (layout, True)
    assert np.array_equal(split.videos[0].masks(split.videos[0].objects, range(T)), truth())


def test_youtubes_valid_leaves_out_the_test_videos(tmp_path):
    save_palette(tmp_path, "test", ("b",), masks=False)
    split = read_split(save_palette(tmp_path, "valid", ("a", "b"), masks=False))
    assert [video.name for video in split.videos] == ["a"] and not split.has_masks


@pytest.mark.parametrize("named", [True, False])
def test_youtubes_released_valid_has_a_folder_of_masks_for_each_expression(tmp_path, named):
    save_palette(tmp_path)
    valid = save_palette(tmp_path, "valid", ("a", "b"), masks=False)
    expressions = {str(o): {"exp": "a box", **({"obj_id": "1"} if named else {})} for o in range(2)}
    save_json(
        valid / "meta_expressions_challenge.json", {"videos": {"a": {"frames": NAMES, "expressions": expressions}}}
    )
    for o, t in np.ndindex(2, T):
        save(valid / "Annotations" / "a" / str(o) / f"{NAMES[t]}.png", truth()[o, t] * np.uint8(255))
    split = read_split(valid)
    check(split)
    assert (split.layout, split.has_masks, split.always_one_target) == ("refer-youtube-vos", True, True)
    (video,) = read_splits(tmp_path).test
    assert np.array_equal(list(perfect(video)), truth().swapaxes(0, 1))
    (valid / "Annotations" / "a" / "1" / "00003.png").unlink()
    with pytest.raises(InputError, match=r"00003\.png is missing"):
        check(read_split(valid))


def in_meta(change):
    return lambda folder: edit_json(folder / "meta_expressions.json", lambda meta: change(meta["videos"]))


def in_masks(change):
    return lambda folder: edit_json(folder / "mask_dict.json", change)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "JPEGImages/clip/00004.jpg").unlink(), "00004.jpg is missing"),
        (lambda folder: cut(folder / "JPEGImages/clip/00002.jpg", 0.95), "00002.jpg is not a readable"),
        (lambda folder: cut(folder / "meta_expressions.json"), "meta_expressions.json is not valid JSON"),
        (in_masks(lambda masks: masks.pop("1")), "mask_dict.json has no key '1'"),
        (in_masks(lambda masks: masks["1"].pop()), "object 1 has 5 masks for 6 frames"),
        (in_masks(lambda masks: masks["0"][3].update(counts="12")), "mask 3 of object 0 is damaged"),
        (in_masks(lambda masks: masks["0"][3].update(encode(np.ones((3, 3))))), "mask 3 of object 0: 3x3 pixels"),
        (in_meta(lambda videos: videos["clip"]["frames"].pop(0)), "6 masks for 5 frames"),
        (in_meta(lambda videos: videos["clip"]["expressions"]["1"].pop("exp")), "expression 1 has no key 'exp'"),
        (in_meta(lambda videos: videos["clip"].update(frames="all")), "'frames' cannot be 'all'"),
        (in_meta(lambda videos: videos.clear()), "lists no expression"),
        (in_meta(lambda videos: videos.update({"..": videos["clip"]})), "not a plain file name"),
        (in_meta(lambda videos: videos["clip"]["frames"].append("../x")), "not a plain file name"),
        (in_meta(lambda videos: videos["clip"]["expressions"].update({"/x": {}})), "not a plain file name"),
    ],
)
def test_a_fault_in_mevis_is_named_before_training(tmp_path, damage, cause):
    damage(save_mevis(tmp_path))
    with pytest.raises(InputError, match=cause):
        check(read_split(tmp_path))


@pytest.mark.parametrize(
    "change",
    [
        in_meta(lambda videos: videos["clip"]["expressions"]["0"].update(exp="a box going left")),
        in_meta(lambda videos: videos["clip"]["expressions"]["0"].update(anno_id=[1])),
        in_masks(lambda masks: masks["0"].reverse()),
        in_masks(lambda masks: masks["1"].reverse()),
    ],
)
def test_the_digest_follows_the_labels_and_not_their_place(tmp_path, change):
    digest = check(read_split(save_mevis(tmp_path / "a")))
    assert check(read_split(save_mevis(tmp_path / "b"))) == digest
    change(tmp_path / "b")
    assert check(read_split(tmp_path / "b")) != digest


def test_the_digest_follows_a_palette_mask_and_generated_masks(tmp_path):
    digest = check(read_split(save_palette(tmp_path / "a")))
    folder = save_palette(tmp_path / "b")
    assert check(read_split(folder)) == digest
    save(folder / "Annotations" / "clip" / "00003.png", palette_image(indices()[0]))
    assert check(read_split(folder)) != digest
    (video,) = shapes.generate("test", 1).videos
    assert check([video]) != check([replace(video, masks=lambda *which: ~video.masks(*which))])


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), cut, lambda path: save(path, np.ones((3, 3), bool))])
def test_a_faulty_palette_mask_is_named_before_training(tmp_path, damage):
    damage(save_palette(tmp_path) / "Annotations" / "clip" / "00003.png")
    with pytest.raises(InputError, match=r"00003\.png"):
        check(read_split(tmp_path / "train"))


def test_real_data_is_read_whole(reference_data):
    for folder, counts in {"davis-mini/train": (20, 267, 121), "palette-layout/train": (1, 14, 6)}.items():
        check(split := read_split(reference_data / folder))
        frames = sum(len(video.labelled) for video in split.videos)
        assert (len(split.videos), frames, sum(len(video.expressions) for video in split.videos)) == counts
        assert split.videos[0].masks(split.videos[0].objects, [0]).any(axis=(1, 2, 3)).all()
