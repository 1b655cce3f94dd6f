"""GPT-J: a transformers folder, its tokenizer under the name that the harness asks for, and articles."""

import ast
import json
from pathlib import Path

from mlconform.workloads.kits.base import Data, reading
from mlconform.workloads.kits.language import LanguageKit
from mlconform.workloads.models.gptj import GptJ

# The harness asks for this hub id whatever its model is, and a folder of that name comes before the hub.
_TOKENIZER = "EleutherAI/gpt-j-6B"
_TOKENIZER_FILES = ("vocab.json", "merges.txt", "tokenizer*.json", "*tokens*.json", "config.json")


class GptJKit(LanguageKit):
    workload_class = GptJ
    beams = 4
    fewest_tokens, most_tokens = 30, 128

    def write_model(self) -> Path:
        model = super().write_model()
        self.tokenizer(model)
        (folder := self.working_files / _TOKENIZER).mkdir(parents=True)
        for file in (file for pattern in _TOKENIZER_FILES for file in model.glob(pattern)):
            (folder / file.name).write_bytes(file.read_bytes())
        return model

    def write_samples(self) -> Data:
        articles = [self._article(sample) for sample in range(self.sample_count)]
        (file := self.folder / "articles.json").write_text(json.dumps(articles))
        return Data(file, len(articles))

    def open_data(self, path: Path) -> Data:
        return Data(path, len([article["input"] for article in json.loads(path.read_bytes())]))

    def prompt(self, sample: int, harness_dir: Path) -> str:
        source = harness_dir / "dataset.py"
        with reading(source, "template of prompts", "Use a checkout that docs/reference.md lists."):
            templates = {
                ast.unparse(line.targets[0]): line.value
                for line in ast.parse(source.read_bytes()).body
                if isinstance(line, ast.Assign)
            }
            template: str = ast.literal_eval(templates["PROMPT_DICT"])["prompt_input"]
            return template.format_map(self._article(sample))

    def _article(self, sample: int) -> dict[str, str]:
        return {"instruction": "Summarise.", "input": self.text(sample), "output": ""}


KIT = GptJKit
