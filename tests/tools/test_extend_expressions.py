import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle

from pr_support.datasets.rvos import check, read_split
from pr_support.errors import InputError
from tools.extension.__main__ import Settings, extend, review

TEXTS = {
    "cat sitting": [0],
    "cat turning left": [0],
    "dog running": [1],
    "dog jumping": [1],
    "Dog jumping.": [1],
    "animals playing": [0, 1],
    "camel walking": [],
    "bird flying": [],
}


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "valid_u"
    (folder / "JPEGImages/pets").mkdir(parents=True)
    Image.new("RGB", (16, 16)).save(folder / "JPEGImages/pets/0.jpg")
    left = np.tile(np.arange(16) < 8, (16, 1))
    masks = [rle.encode(np.asfortranarray(mask, np.uint8)) for mask in (left, ~left)]
    (folder / "mask_dict.json").write_text(json.dumps({i: [m] for i, m in enumerate(masks)}, default=bytes.decode))
    expressions = {i: {"exp": text, "obj_id": ids, "anno_id": ids} for i, (text, ids) in enumerate(TEXTS.items())}
    videos = {"pets": {"vid_id": 0, "frames": ["0"], "expressions": expressions}}
    (folder / "meta_expressions_v2.json").write_text(json.dumps({"videos": videos}))
    return folder


def plan(texts):
    return [[SimpleNamespace(noun=noun, verb=verb)] for noun, verb in (text.split(" ", 1) for text in texts)]


def join(groups):
    return [" and ".join([first, *(text.split(" ", 1)[1] for text in rest)]) for first, *rest in groups]


def test_only_expressions_with_the_same_target_merge_and_they_keep_its_masks(source, tmp_path, capsys):
    extend(source, tmp_path / "x", Settings(), join, plan)
    split = read_split(tmp_path / "x")
    check(split)
    assert split.layout == "mevis-v2"
    assert {e.text: e.objects for e in split.videos[0].expressions} == {
        "cat sitting and turning left": ("0",),
        "cat turning left and sitting": ("0",),
        "dog running and jumping": ("1",),
        "dog jumping and running": ("1",),
    }
    assert split.videos[0].masks(["0"], [0])[0, 0, 0].tolist() == [True] * 8 + [False] * 8
    meta = json.loads((tmp_path / "x/meta_expressions_v2.json").read_text())
    assert "model-written" in meta["notice"] and "not the authors' MeViS-X" in meta["notice"]
    assert meta["videos"]["pets"]["expressions"]["1"]["sources"] == ["1", "0"]
    assert ["extended", "1", "2", "4", "4.5"] in [line.split() for line in capsys.readouterr().out.splitlines()]


def test_rejected_paraphrases_are_listed_and_left_out(source, tmp_path):
    written = ["cat sitting and turning right", "", "dog running and jumping", "Dog running and jumping."]
    extend(source, tmp_path / "x", Settings(), lambda groups: written, plan)
    faults = [json.loads(line)["fault"] for line in (tmp_path / "x/rejected.jsonl").read_text().splitlines()]
    assert faults == ["changes a direction", "is unfinished", "repeats an expression"]
    assert [e.text for e in read_split(tmp_path / "x").videos[0].expressions] == ["dog running and jumping"]


def test_the_review_pictures_show_each_rows_target_and_the_filled_sheet_is_scored(source, tmp_path, capsys):
    extend(source, tmp_path / "x", Settings(review_percent=100), join, plan)
    sheet = tmp_path / "x/review/sheet.csv"
    rows = [line.split(",") for line in sheet.read_text("utf-8-sig").splitlines()[1:]]
    tinted_left = [Image.open(sheet.with_name(picture)).getpixel((50, 50))[0] > 100 for picture, *_ in rows]
    assert tinted_left == [text.startswith("cat") for _, text, *_ in rows] == [True, True, False, False]
    sheet.write_bytes(sheet.read_bytes().replace(b",,,", b",no,no,no", 1).replace(b",,,", b",yes,yes,yes"))
    review([sheet])
    assert capsys.readouterr().out.count("75.0% approved, kappa undefined") == 3


def test_nothing_is_written_when_nothing_passes(source, tmp_path):
    with pytest.raises(InputError, match="no paraphrase"):
        extend(source, tmp_path / "x", Settings(), lambda groups: ["Sorry."] * len(groups), plan)
    assert list(tmp_path.iterdir()) == [source]


def test_an_output_folder_in_use_is_refused_before_the_model_runs(source):
    with pytest.raises(InputError, match="already exists"):
        extend(source, source, Settings(), pytest.fail, plan)
