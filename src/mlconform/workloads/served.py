"""What a server is tested with: seeded weights, and the eager model's answers to our prompts.

The answers are worked out before the server starts, since it then takes nearly all of the GPU's memory.
"""

import json
from pathlib import Path
from typing import Any

import msgspec
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from mlconform.client import prompts
from mlconform.client.contract import Expected
from mlconform.client.greedy import Step
from mlconform.workloads import accuracy, contract, seeded_folder, weights
from mlconform.workloads.base import DTYPES
from mlconform.workloads.decoding import Decoder
from mlconform.workloads.kits import texts
from mlconform.workloads.progress import say
from mlconform.workloads.reference import widen_language_model

# Attention kernels exist only for the usual sizes of head, and the built-in tiny models' are smaller.
_TINY = {"hidden_size": 256, "intermediate_size": 512}
_TINY_GPTJ = {"n_embd": 256, "rotary_dim": 16}
_MOST_NEAR_TIES = 32
_ROUTING_ALLOWANCE = 2.0  # A near-tie in a router sends a token to another expert.
_TOKENS_OF_LEAD_IN = 4  # A token's text depends on those before it.


def prepare(request: contract.Prepare, workload_class: Any, device: torch.device) -> list[str]:
    """`workload_class` is `None` where the recipe has weights."""
    engine, recipe = Path(request.engine_dir), request.recipe
    folder = Path(recipe.weights or engine / contract.MODEL_FOLDER)
    # A server may keep its cache in fp16, or multiply in TF32, whatever its weights are.
    error = accuracy.TOLERANCES[
        "fp16" if request.precision_is_known and recipe.precision != "bf16" else "bf16"
    ]
    if workload_class is None:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        gauged = prompts.tokens_per_word(len(tokenizer(prompts.gauge()).input_ids))
        samples = prompts.fitted(request.longest_prompt, gauged)
        error *= accuracy.TRAINED_ALLOWANCE
    else:
        workload = workload_class(recipe, device)
        _seed(workload, request, folder)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        samples = [texts.gibberish(*each) for each in enumerate(prompts.lengths(request.longest_prompt))]
        error *= workload.error_growth * (_ROUTING_ALLOWANCE if workload.routes_tokens else 1)
    answers = []
    if request.eager:
        say("Running the eager model")
        model = _load(request, folder, device)
        limit = error * accuracy.TIE_ALLOWANCE
        answers = [_search(model, tokenizer, prompt, request.max_tokens, limit) for prompt in samples]
    (engine / contract.EXPECTED_FILE).write_bytes(
        msgspec.json.encode(
            Expected(
                prompts=samples, answers=answers, lacking="" if answers else "the entry has eager = false"
            )
        )
    )
    return (
        []
        if recipe.weights
        else [f"The weights are seeded, at {recipe.size} size and in {recipe.precision}."]
    )


def _seed(workload: Decoder, request: contract.Prepare, folder: Path) -> None:
    say("Seeding the model")
    settings = workload.settings()
    if not workload.full:
        settings |= _TINY_GPTJ if "n_embd" in settings else _TINY
    # Servers that are not told a context take the model's, and reserve memory for all of it.
    settings["n_positions" if "n_embd" in settings else "max_position_embeddings"] = request.context
    if rope := settings.get("rope_parameters"):
        rope["original_max_position_embeddings"] = request.context // 2
    workload.config = workload.model_class.config_class(**settings)
    seeded_folder.write(workload, folder, lively=True)
    _add_older_names(folder / "config.json")
    if request.gguf:
        from mlconform.workloads import seeded_gguf  # Only llama.cpp needs its library.

        seeded_gguf.write(workload, Path(request.engine_dir, contract.GGUF_FILE))


def _add_older_names(path: Path) -> None:
    """A server that has transformers 4 would take defaults in silence, and so compute another model."""
    config = json.loads(path.read_bytes())
    config["torch_dtype"] = config["dtype"]
    if rope := config.get("rope_parameters"):
        config["rope_theta"] = rope["rope_theta"]
        if rope["rope_type"] != "default":
            config["rope_scaling"] = rope
    path.write_text(json.dumps(config, indent=2))


def _load(request: contract.Prepare, folder: Path, device: torch.device) -> Any:
    model = weights.load_with_library(
        AutoModelForCausalLM,
        folder,
        dtype=DTYPES[request.recipe.precision] if request.precision_is_known else "auto",
        device_map="auto" if device.type == "cuda" and torch.cuda.device_count() > 1 else device,
        trust_remote_code=False,
    )
    if not request.recipe.weights:  # The allowance for a checkpoint covers the rounding of both.
        widen_language_model(model)
    return model


def _search(model: Any, tokenizer: Any, prompt: str, max_tokens: int, limit: float) -> list[Step]:
    """`limit` is how far a near-tie may fall short of the best logit, in the logits' own scale."""
    ids = torch.tensor([tokenizer(prompt).input_ids], device=model.device)
    found = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=max_tokens,
        do_sample=False,
        num_beams=1,
        output_scores=True,
        return_dict_in_generate=True,
    )
    stated = model.generation_config.eos_token_id
    ends = {tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])}
    tokens = found.sequences[0, max(ids.shape[1] - _TOKENS_OF_LEAD_IN, 0) :].tolist()

    def text_of(before: list[int], token: int) -> str | None:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        old, new = (tokenizer.decode(each, **options).rstrip("\ufffd") for each in (before, [*before, token]))
        return None if token in ends else str(new[len(old) :])

    steps = []
    for place, scores in enumerate(found.scores, len(tokens) - len(found.scores)):
        logits = scores[0].float()
        if logits.isnan().any():
            raise ArithmeticError("the eager model gives NaN")
        values, best = logits.topk(_MOST_NEAR_TIES)
        near = best[
            values >= values[0] - limit * logits.nan_to_num(neginf=0.0).square().mean().sqrt()
        ].tolist()
        before, chosen = tokens[:place], tokens[place]
        steps.append(Step(text_of(before, chosen), tuple(text_of(before, t) for t in near if t != chosen)))
    return steps
