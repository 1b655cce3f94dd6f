"""BERT: a state dict, and features as the harness caches them."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from mlconform.workloads import weights
from mlconform.workloads.kits.base import Answered, Data, Kit, fill_strictly, write_pickle
from mlconform.workloads.models.bert import Bert

_FEATURES = {"input_ids": "input_ids", "input_mask": "attention_mask", "segment_ids": "token_type_ids"}


class BertKit(Kit):
    workload_class = Bert

    def write_model(self) -> Path:
        (self.working_files / "bert_config.json").write_text(json.dumps(self.workload.config.to_dict()))
        # The harness imports this from a submodule, and uses it only for training.
        (self.working_files / "tokenization.py").touch()
        if self.weights:
            vocabulary = (self.workload.checkpoint or self.weights.parent) / "vocab.txt"
            if vocabulary.is_file():
                shutil.copyfile(vocabulary, self.working_files / vocabulary.name)
            if self.weights.is_file():
                self._load(self.weights)
                return self.weights
        torch.save(dict(self.workload.model().cpu().state_dict()), file := self.folder / "model.pytorch")
        return file

    def write_samples(self) -> Data:
        features = [
            SimpleNamespace(**{theirs: sample[ours].tolist() for theirs, ours in _FEATURES.items()})
            for sample in map(self.sample, range(self.sample_count))
        ]
        return Data(write_pickle(self.working_files / "eval_features.pickle", features), len(features))

    def open_data(self, path: Path) -> Data:
        articles = json.loads(path.read_bytes())["data"]
        return Data(path, sum(len(part["qas"]) for article in articles for part in article["paragraphs"]))

    def judge(self, model: Path, answers: Sequence[Answered], harness_dir: Path) -> str:
        eager = self._load(model).to(self.device)

        def right(sample: int) -> Tensor:
            batch = {name: tensor[None].to(self.device) for name, tensor in self.sample(sample).items()}
            return torch.stack(list(self.workload.forward(eager, batch).values()), -1)

        return self.judge_numbers(answers, right)

    def _load(self, file: Path) -> Any:
        return fill_strictly(weights.skeleton(self.workload.architecture), file)


KIT = BertKit
