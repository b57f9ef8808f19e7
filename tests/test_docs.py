"""The docs' code runs, their commands parse, and what they name exists."""

import json
import pkgutil
import re
import shlex

import pytest
import tyro
from models import ROOT, rvos_model, vtg_model

import predict
import train_rvos
import train_vtg

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TOUR = ROOT / "docs" / "tour.ipynb"
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_python_blocks_run_and_the_tests_in_them_pass(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "runs/toy" in "".join(blocks(page)):
        rvos_model().save("runs/toy/model")
        vtg_model().save("runs/toy-vtg/model")
    names = {"__name__": "page"}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), names)
        for test in re.findall(r"^def (test_\w+)\(\)", block, re.MULTILINE):
            names[test]()


def commands(script):
    pattern = rf"^(?:python|torchrun).*? {script}\.py([^#>\n[]*)"
    return [shlex.split(words) for page in PAGES for words in re.findall(pattern, page.read_text(), re.MULTILINE)]


@pytest.mark.parametrize("script", [predict, train_rvos, train_vtg], ids=lambda script: script.__name__)
def test_commands_parse(script):
    found = commands(script.__name__)
    assert len(found) >= 3
    for words in found:
        if script is predict:
            assert predict.arguments().parse_args(words).command == words[0]
        else:
            toy = script.PRESETS["toy"]
            assert (
                tyro.cli(type(toy), args=words, default=toy, config=(tyro.conf.OmitArgPrefixes,)).preset
                in script.PRESETS
            )


@every_page
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    for target, heading in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_every_name_in_the_guide_to_the_paper_links_to_the_file_that_defines_it():
    guide = (ROOT / "docs" / "paper.md").read_text()
    links = dict(re.findall(r"\[`([\w.]+)`\]\(\.\./([\w./]+)\)", guide))
    assert len(links) > 60 and links.keys() == set(re.findall(r"`(test_\w+|\w+\.[\w.]+)`", guide))
    for name, file in links.items():
        last = name.rpartition(".")[2]
        assert name == file or re.search(rf"(def|class) {last}\b|^{last}\b.* = ", (ROOT / file).read_text(), re.M), name
        assert name == file or name.startswith("test_") or pkgutil.resolve_name(name)


def test_the_tour_runs_and_shows_the_code_as_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = [cell for cell in json.loads(TOUR.read_bytes())["cells"] if cell["cell_type"] == "code"]
    names, listings = {"__name__": "tour"}, 0
    for cell in cells:
        source = re.sub(r"(ITERATIONS|VIDEOS) = \d+", r"\1 = 4", "".join(cell["source"]))
        if source.startswith("Source("):
            stored = "".join(cell["outputs"][0]["data"]["text/markdown"])
            assert eval(source, names)._repr_markdown_() == stored, "see docs/development.md for how to run it again"
            listings += 1
        else:
            exec(compile(source, TOUR.name, "exec"), names)
    assert listings > 5 and len(names["run"].records()) == 4 and len(names["masks"]) == 5
