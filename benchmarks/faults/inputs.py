"""`inputs.py NAME` writes a tiny, sound model and its samples into the working folder, for a fault to damage.

Each imports its own libraries, since a host may have those of only some.
"""

import json
import pickle
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

VOCABULARY = 128


def resnet() -> None:
    script = Path(__file__).resolve().parents[2] / "tests" / "mlc" / "tiny_imagenet.py"
    runpy.run_path(str(script))["main"](Path())


def bert() -> None:
    import torch
    from transformers import BertConfig, BertForQuestionAnswering

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = BertConfig(vocab_size=VOCABULARY, **sizes)
    config.to_json_file("bert_config.json", use_diff=False)
    torch.save(BertForQuestionAnswering(config).state_dict(), "model.pytorch")
    features = [
        SimpleNamespace(input_ids=[token] * 384, input_mask=[1] * 384, segment_ids=[0] * 384)
        for token in range(100, 108)
    ]
    Path("eval_features.pickle").write_bytes(pickle.dumps(features))


def gptj() -> None:
    from transformers import GPTJConfig, GPTJForCausalLM

    from mlconform.workloads.kits.texts import write_tokenizer

    sizes = {"n_embd": 32, "n_head": 2, "n_layer": 2, "rotary_dim": 8}
    config = GPTJConfig(vocab_size=VOCABULARY, bos_token_id=1, eos_token_id=2, **sizes)
    GPTJForCausalLM(config).save_pretrained("checkpoint-final")
    (tokenizer := Path("EleutherAI/gpt-j-6B")).mkdir(parents=True)  # The harness knows no other name.
    write_tokenizer(tokenizer, VOCABULARY)
    rows = [{"instruction": "Summarize.", "input": "It rained. " * n, "output": "Rain."} for n in range(1, 5)]
    Path("cnn_eval.json").write_text(json.dumps(rows))


def llama() -> None:
    import pandas as pd
    from transformers import LlamaConfig, LlamaForCausalLM

    from mlconform.workloads.kits.texts import write_tokenizer

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, **sizes))
    model.save_pretrained("Llama-2-chat-hf", max_shard_size="150KB")
    write_tokenizer(Path("Llama-2-chat-hf"), VOCABULARY)
    pd.DataFrame({"tok_input": [[1, *range(10, 20 + n)] for n in range(4)]}).to_pickle("open_orca.pkl")


if __name__ == "__main__":
    {each.__name__: each for each in (resnet, bert, gptj, llama)}[sys.argv[1]]()
