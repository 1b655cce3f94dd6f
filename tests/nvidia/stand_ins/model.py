"""What a stand-in harness needs to be a sound one: answers in a model's format, and a hold on its GPUs.

Stand-ins load this file by its path, also in containers, so it imports only the standard library.
"""

import array
import fcntl
import os
import random
import time

_kept = []  # Open files hold the locks, and LoadGen reads answers through bare addresses.


def use_gpus(uuids=None):
    """Shows this process on simulated cards until it ends. nvml.c finds the lock in /proc/locks."""
    uuids = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if uuids is None else uuids
    if uuids := [uuid for uuid in uuids if uuid.startswith(("GPU-", "MIG-"))]:
        _kept.append(file := os.memfd_create("gpu"))
        for uuid in uuids:
            fcntl.lockf(file, fcntl.LOCK_EX, 1, 2**32 + int(uuid[4:12], 16))
        time.sleep(0.25)  # Less than CUDA takes to start.


def answer_to(model, sample):
    """The same for the same sample. `model` is any of its names."""
    rng = random.Random(sample)
    if model.startswith(("resnet", "rgat")):
        return array.array("i", [(37 * sample + 5) % 1000])
    if model.startswith("retinanet"):
        boxes = [[sample, 0.1, 0.2, 0.6, 0.7, rng.uniform(0.1, 1), rng.randrange(264)] for _ in range(5)]
        return array.array("f", [value for box in boxes for value in box])
    if model.startswith("bert"):
        return array.array("f", [rng.gauss(0, 3) for _ in range(768)])
    if model.startswith("dlrm"):
        return array.array("f", [rng.random() for _ in range(100)])
    if model.startswith("3d-unet"):
        return array.array("B", [rng.randrange(3) for _ in range(1000)])
    if model.startswith(("sdxl", "stable")):
        return array.array("B", rng.randbytes(3 * 1024) * 1024)
    if model.startswith("whisper"):
        return array.array("b", [rng.randrange(1, 28) for _ in range(40)])
    return array.array("i", [rng.randrange(3, 30000) for _ in range(32)])


def respond(lg, settings, samples, answers, *, token_count=len, first_token=lambda answer: answer[:1]):
    def response(sample, values, count=0):
        _kept.append(values)
        return lg.QuerySampleResponse(
            sample.id, values.buffer_info()[0], len(values) * values.itemsize, count
        )

    pairs = list(zip(samples, answers, strict=True))
    if settings.use_token_latencies and settings.scenario != lg.TestScenario.Offline:
        lg.FirstTokenComplete([response(sample, first_token(answer)) for sample, answer in pairs])
    lg.QuerySamplesComplete([response(sample, answer, token_count(answer)) for sample, answer in pairs])
