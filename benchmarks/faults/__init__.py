"""Scores `mlconform explain` on whole logs whose cause is known, because a real tool was broken to make each.

    python -m benchmarks.faults make first logs/first
    python -m benchmarks.faults score logs/first

The sets are `first.toml` and `second.toml`. Their labels are model-labelled, from the fault that was built
and without a look at what `explain` says. A set measures unseen logs only until someone tunes on its misses.

Run `make` as root on a host with no GPU: each fault gets mounts, processes and a loopback network of its own.
Then run `make SET FOLDER gpu` on a host with one, and add those logs and rows. `python3` in a fault is the
Python that runs `make`, which needs the `reference` and `dev` extras and onnxruntime. The other tools are
found on PATH or through these variables. A fault that lacks one is left out.

    MLCONFORM_TEST_INFERENCE      a clone of mlcommons/inference
    MLCONFORM_TEST_MLC_SCRIPTS    a clone of mlcommons/mlperf-automations
    MLCONFORM_TEST_MLC_VENV       the virtual environment of mlcr, as in docs/mlc.md
    MLCONFORM_LLAMA_SERVER        llama.cpp's server
"""
