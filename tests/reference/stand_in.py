"""One small harness that stands for each of MLCommons': it takes their flags and reads their formats.

It is copied to where each of theirs lies, and learns from that folder which one it is. FAULT is a Python
statement that runs before LoadGen starts, with `answer`, `issue` and `model` in reach.
"""

import argparse
import array
import json
import os
import pickle
import runpy
from pathlib import Path

import mlperf_loadgen as lg
import numpy as np
import torch

HERE = Path(__file__).parent
VALUED = """scenario backend profile model model-path dataset-path dataset-list max-batchsize threads
user_conf user-conf mlperf_conf output output-log-dir cache_dir preprocessed_data_dir max_examples
total-sample-count dtype device batch-size lg-model-name ids-path"""
parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in VALUED.split():
    parser.add_argument(f"--{flag}")
for flag in ("accuracy", "gpu", "use_preprocessed_dataset"):
    parser.add_argument(f"--{flag}", action="store_true")
args = parser.parse_args()


def bert():
    from transformers import BertConfig, BertForQuestionAnswering

    model = BertForQuestionAnswering(BertConfig.from_json_file("bert_config.json")).eval()
    model.load_state_dict(torch.load(os.environ["ML_MODEL_FILE_WITH_PATH"]), strict=False)
    features = pickle.loads(Path("eval_features.pickle").read_bytes())

    def answer(index):
        parts = (features[index].input_ids, features[index].input_mask, features[index].segment_ids)
        output = model(*(torch.tensor([part]) for part in parts))
        return np.dstack([output.start_logits, output.end_logits])

    return "bert", model, len(features), answer


def vision():
    import torchvision

    model, listing = torch.load(args.model, weights_only=False), Path(args.dataset_list).read_text()

    def image(name):
        if args.use_preprocessed_dataset:
            return torch.from_numpy(np.load(Path(args.dataset_path, f"{name}.npy")))[None]
        return torchvision.io.decode_image(Path(args.dataset_path, name))[None] / 255

    if args.profile == "resnet50-pytorch":
        names, known = [line.split()[0] for line in listing.splitlines()], {}

        def label(index):
            if (name := names[index]) not in known or len(names) < 1000:  # A long list repeats a few files.
                known[name] = np.float32(model(image(name))[0].argmax())
            return known[name]

        return "resnet50", model, len(names), label
    names = [entry["file_name"] for entry in json.loads(listing)["images"]]

    def boxes(index):
        [found] = model(image(names[index]))
        rows = zip(*(found[key].tolist() for key in ("boxes", "scores", "labels")), strict=True)
        return np.float32(
            [[index, *(np.array([y, x, y2, x2]) / 800), score, kind] for (x, y, x2, y2), score, kind in rows]
        )

    return "retinanet", model, len(names), boxes


def unet():
    model, folder = torch.jit.load(args.model), Path(args.preprocessed_data_dir)
    assert Path("meta/inference_cases.json").is_file()
    cases = pickle.loads((folder / "preprocessed_files.pkl").read_bytes())["file_list"]

    def answer(index):
        [volume] = pickle.loads((folder / f"{cases[index]}.pkl").read_bytes())
        return model(torch.from_numpy(volume)[None]).numpy().argmax(1).astype(np.uint8)

    return "3d-unet", model, len(cases), answer


def language():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(args.model_path, dtype=args.dtype)
    if HERE.name == "gpt-j":
        name, options = "gptj", {"num_beams": 4, "early_stopping": True, "max_new_tokens": 128}
        template = runpy.run_path(HERE / "dataset.py")["PROMPT_DICT"]["prompt_input"]
        texts = [template.format(**each) for each in json.loads(Path(args.dataset_path).read_text())]
        prompts = AutoTokenizer.from_pretrained("EleutherAI/gpt-j-6B")(texts).input_ids
    else:
        name, options = HERE.name, {"max_new_tokens": 1024}
        prompts = pickle.loads(Path(args.dataset_path).read_bytes())["tok_input"]

    def answer(index):
        return model.generate(torch.tensor([prompts[index]]), **options)[0, len(prompts[index]) :].numpy()

    return name, model, len(prompts), answer


def sdxl():
    from diffusers import StableDiffusionXLPipeline

    model = StableDiffusionXLPipeline.from_pretrained(Path(args.model_path, "checkpoint_pipe"))
    rows = Path(args.dataset_path, "captions/captions.tsv").read_text().splitlines()[1:]
    latents = torch.load(Path(args.dataset_path, "latents/latents.pt"))
    assert not args.accuracy, "upstream's would download its scorers"
    unwanted = "normal quality, low quality, worst quality, low res, blurry, nsfw, nude"

    def answer(index):
        options = {"negative_prompt": unwanted, "guidance_scale": 8, "num_inference_steps": 20}
        return np.asarray(model(rows[index].split("\t")[0], latents=latents, **options).images[0])

    return "stable-diffusion-xl", model, len(rows), answer


def issue(samples):
    for sample in samples:
        with torch.no_grad():
            values = answer(sample.index)
        if counts_tokens and args.scenario == "Server":
            first = array.array("B", values[:1].tobytes())
            lg.FirstTokenComplete([lg.QuerySampleResponse(sample.id, *first.buffer_info())])
            values = values[tokens_dropped:]
        data = array.array("B", values.tobytes())
        count = [len(values)] if counts_tokens else []
        lg.QuerySamplesComplete([lg.QuerySampleResponse(sample.id, *data.buffer_info(), *count)])


LOADERS = {"bert": bert, "python": vision, "3d-unet-kits19": unet, "text_to_image": sdxl}
name, model, total, answer = LOADERS.get(HERE.name, language)()
counts_tokens, tokens_dropped = name in ("llama2-70b", "mixtral-8x7b"), 0
Path("left-by-the-harness").touch()
exec(os.environ.get("FAULT", ""))

settings, logging = lg.TestSettings(), lg.LogSettings()
settings.FromConfig(args.user_conf, args.lg_model_name or name, args.scenario)
settings.scenario = getattr(lg.TestScenario, args.scenario)
settings.mode = lg.TestMode.AccuracyOnly if args.accuracy else lg.TestMode.PerformanceOnly
logging.log_output.outdir = args.output or args.output_log_dir or os.environ["LOG_PATH"]
logging.enable_trace = False
system = lg.ConstructSUT(issue, lambda: None)
library = lg.ConstructQSL(total, total, lambda _: None, lambda _: None)
lg.StartTestWithLogSettings(system, library, settings, logging)
lg.DestroyQSL(library)
lg.DestroySUT(system)
