"""Generated captions with their trees. They teach the parser what edited prose lacks: no article, no finite verb, no
subject, and long chains of actions. The rules are in captions.txt."""

import random
import re
from pathlib import Path

from nltk import Tree

GRAMMAR = Path(__file__).with_name("captions.txt")


def generate(count: int, seed: int) -> list[Tree]:
    rules: dict[str, list[str]] = {}
    for name, body in re.findall(r"^(\w+) =(.*(?:\n +.*)*)", GRAMMAR.read_text(encoding="utf-8"), re.MULTILINE):
        for choice in body.split("|") if "|" in body else body.split():
            weight, _, text = choice.strip().rpartition("*")
            rules.setdefault(name, []).extend([text] * int(weight or 1))
    rng = random.Random(seed)

    def expand(text: str, form: str) -> str:
        def fill(slot: re.Match[str]) -> str:
            tag = rng.choice((slot["tag"] or form).split("/"))
            choice = expand(rng.choice(rules[slot["name"]]), tag)
            return choice if slot["sign"] == "$" else f"({tag} {inflect(choice, tag)})"

        return re.sub(r"(?P<sign>[$@])(?P<name>\w+)(?::(?P<tag>[A-Z/]+))?", fill, text)

    return [Tree.fromstring(expand("(ROOT $caption)", "")) for _ in range(count)]


def inflect(entry: str, tag: str) -> str:
    """The form that `tag` asks of a word, which is listed as "walk", "sit/sat" or "take/took/taken"."""
    word, *irregular = entry.split("/")
    if tag in ("VBZ", "NNS"):
        return re.sub(r"(?<=[^aeiou])y$", "ie", word) + ("es" if re.search(r"([sxz]|[cs]h|[gdt]o)$", word) else "s")
    stem = word + word[-1] if re.fullmatch(r"[^aeiou]*[aeiou][^aeiouwxy]|begin", word) else word
    if tag == "VBG":
        return re.sub(r"(?<=[^e])e$", "", re.sub(r"ie$", "y", stem)) + "ing"
    if tag in ("VBD", "VBN"):
        regular = re.sub(r"(?<=[^aeiou])y$", "i", stem).removesuffix("e") + "ed"
        return irregular[0 if tag == "VBD" else -1] if irregular else regular
    return word
