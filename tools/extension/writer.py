"""An instruction-tuned language model that merges several expressions into one."""

from collections.abc import Sequence

import numpy as np
import torch
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

from pr_support.devices import default_device, use_onednn
from pr_support.errors import InputError
from pr_support.pretrained.hub import load_whole

INSTRUCTION = (
    "The lines describe the same thing in a video. Merge them into one natural sentence. "
    "Keep every action, direction, number and negation, and add nothing."
)
EXAMPLES = {
    ("a red truck", "truck turning left and then stopping"): "The red truck that turns left and then stops.",
    ("two birds not flying", "the small birds on a fence", "birds eating"): (
        "The two small birds on a fence that are eating and not flying."
    ),
}
SPARE_TOKENS = 16  # a reply that outgrows its sources by more would be rejected for its length anyway


def write(groups: Sequence[Sequence[str]], name: str, batch_size: int = 16) -> list[str]:
    """One merged expression for each group, by greedy decoding. It is empty where the model did not come to an end."""
    device = default_device()
    model = load_whole(AutoModelForCausalLM, name, dtype=torch.float32 if device.type == "cpu" else "auto").to(device)
    use_onednn(model)
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    if tokenizer.chat_template is None:
        raise InputError(f"'{name}' has no chat template; choose an instruction-tuned model")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    endings = {*tokenizer.all_special_ids, *np.ravel(model.generation_config.eos_token_id)}

    merged = []
    for start in tqdm(range(0, len(groups), batch_size), desc="writing", unit="batch", disable=None):
        batch = groups[start : start + batch_size]
        prompts = tokenizer.apply_chat_template(
            [_conversation(group) for group in batch],
            add_generation_prompt=True,
            padding=True,
            return_dict=True,
            return_tensors="pt",
        ).to(device)
        limit = SPARE_TOKENS + max(len(tokenizer.tokenize(" ".join(group))) for group in batch)
        # Some models' settings penalise words of the prompt, which are the very words to keep.
        output = model.generate(**prompts, max_new_tokens=limit, do_sample=False, repetition_penalty=1.0)
        for reply in output[:, prompts.input_ids.shape[1] :].tolist():
            ended = reply[-1] in endings
            merged.append(tokenizer.decode(reply, skip_special_tokens=True).strip(' \n"') if ended else "")
    return merged


def _conversation(group: Sequence[str]) -> list[dict[str, str]]:
    turns = [("system", INSTRUCTION)]
    for lines, answer in EXAMPLES.items():
        turns += [("user", "\n".join(lines)), ("assistant", answer)]
    return [{"role": role, "content": content} for role, content in [*turns, ("user", "\n".join(group))]]
