"""The paper's parser, the Berkeley Neural Parser (benepar 0.2.0), made to run on transformers 5."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from unittest.mock import patch

import torch
from nltk import Tree

from pr_support.devices import full_precision
from pr_support.errors import InputError
from pr_support.parsing.chart import same_length_batches

MODEL = "benepar_en3"


def restored_tokenizer() -> AbstractContextManager:
    """benepar asks its T5 tokenizer where the special tokens go, through a method that transformers 5 removed."""
    from transformers import T5Tokenizer

    return patch.object(
        T5Tokenizer, "build_inputs_with_special_tokens", lambda self, ids: [*ids, self.eos_token_id], create=True
    )


class BerkeleyParser:
    """`model` is a name in nltk's data folders, or a folder."""

    def __init__(self, model: str = MODEL) -> None:
        try:
            import benepar
        except ImportError as error:
            raise InputError("the parser 'benepar' is not installed: run pip install benepar") from error
        try:
            with restored_tokenizer(), torch.random.fork_rng():
                self.parser = benepar.Parser(model)
        except LookupError as error:
            command = f"python -c \"import benepar; benepar.download('{model}')\""
            raise InputError(f"benepar's model '{model}' is not installed: run {command}") from error

    @full_precision()  # rounding could change a tree, and so a plan
    def parse(self, sentences: Sequence[Sequence[str]]) -> list[Tree]:
        """One tree for each sentence, under a TOP."""
        from benepar import InputSentence

        trees: dict[int, Tree] = {}
        # benepar decodes by taking a gradient, which inference mode forbids.
        with torch.inference_mode(False):
            for batch in same_length_batches([len(words) for words in sentences]):
                spaces = [True] * (len(sentences[batch[0]]) - 1) + [False]
                inputs = [InputSentence(words=list(sentences[i]), space_after=spaces) for i in batch]
                try:
                    with warnings.catch_warnings():
                        warnings.filterwarnings("ignore", ".*arg_constraints")  # from torch-struct, and harmless
                        trees.update(zip(batch, self.parser.parse_sents(inputs)))
                except ValueError as error:
                    longest = max((" ".join(sentences[i]) for i in batch), key=len)
                    raise InputError(f"benepar cannot parse {longest[:40]!r}...: {error}") from error
        return [trees[i] for i in range(len(sentences))]
