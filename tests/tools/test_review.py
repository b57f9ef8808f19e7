import csv

import pytest

from pr_support.errors import InputError
from tools.extension.review import kappa, sample, verdicts, write_sheet


def sheet(path, answers):
    rows = [f"item-{index}.jpg,{answer},yes,no" for index, answer in enumerate(answers)]
    path.write_text("\n".join(["picture,natural,clear,correct", *rows]))
    return path


def test_kappa_matches_a_worked_example():
    # They agree on 35 of 50, and would on 25 by chance: (0.7 - 0.5) / (1 - 0.5).
    pairs = [(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15
    assert kappa(*zip(*pairs)) == pytest.approx(0.4)


def test_rates_and_mean_kappa_survive_a_spreadsheet(tmp_path):
    (tmp_path / "c.csv").write_bytes(
        "\ufeffMy review\r\nPicture;Correct;Clear;Natural\r\n"
        "item-3.jpg;0;TRUE;No\r\n;;;\r\nitem-2.jpg;0;1;N\r\nitem-1.jpg;0;Y;FALSE\r\nitem-0.jpg;0;y;Yes\r\n".encode()
    )
    result = verdicts([sheet(tmp_path / "a.csv", "yynn"), sheet(tmp_path / "b.csv", "yynn"), tmp_path / "c.csv"])
    assert result["natural"] == pytest.approx((100 * 5 / 12, (1 + 0.5 + 0.5) / 3))
    assert (result["clear"], result["correct"]) == ((100, None), (0, None))


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ("y", "no row for 'item-1.jpg'"),
        (["y", ""], "line 3: expected yes or no"),
        ("y?", "got '.'"),
        ("", "no answers"),
    ],
)
def test_no_answer_is_skipped_or_guessed(tmp_path, answers, message):
    with pytest.raises(InputError, match=rf"b\.csv.*{message}"):
        verdicts([sheet(tmp_path / "a.csv", "yn"), sheet(tmp_path / "b.csv", answers)])


def test_a_sheet_cannot_agree_with_itself(tmp_path):
    with pytest.raises(InputError, match="named twice"):
        verdicts([sheet(tmp_path / "a.csv", "yn")] * 2)


def test_the_sample_is_seeded_and_rounded_up():
    assert sample(2374, 2, seed=0) == sample(2374, 2, seed=0) != sample(2374, 2, seed=1)
    assert [len(set(sample(count, 2, seed=0))) for count in (1, 50, 2374)] == [1, 1, 48]


def test_no_text_becomes_a_formula(tmp_path):
    write_sheet(tmp_path / "sheet.csv", {"item-0.jpg": "=1+1", "item-1.jpg": "a dog, sitting"})
    rows = csv.DictReader((tmp_path / "sheet.csv").read_text("utf-8-sig").splitlines())
    assert [row["text"] for row in rows] == ["'=1+1", "a dog, sitting"]
