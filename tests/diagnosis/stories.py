"""Short logs that could mislead: healthy ones that look bad, and failed ones with many errors."""

from tests.diagnosis.logs import DISK_FULL, MAKE_FAILED, OUT_OF_MEMORY, VALID, progress, traceback

NO_DNS = "curl: (6) Could not resolve host: models.example.org"
NO_MODULE = "ModuleNotFoundError: No module named 'flash_attn'"
OLD_DRIVER = "[W] [TRT] CUDA initialization failure with error: 35"
ODD = "IndexError: list index out of range"

HEALTHY = {
    "warnings": [
        "io.py:13: UserWarning: Failed to load: 'libjpeg.so.9: cannot open shared object file'",
        "[TRT] [W] Requested amount of GPU memory (99 bytes) could not be allocated.",
        "2025-03-01 10:00:00.1: W dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'",
        "__init__.py:1: UserWarning: CUDA initialization: The NVIDIA driver on your system is too old",
        "WARNING: Retrying after connection broken by 'Temporary failure in name resolution'",
        "Collecting numpy",
    ],
    "compliance-redeemed": [
        "num_perf_log_data_mismatch = 3",
        "TEST FAIL",
        "[run_audit.py:9 INFO] AUDIT HARNESS: Success: TEST01 failure redeemed via fallback approach.",
    ],
    "another-scenario-has-no-config": ["[main.py:9 WARNING] No registered config for lab.bert.Server", VALID],
    "script-failure-is-ignored": [
        "[module.py:9 WARNING] - MLC script failed (name = get-generic-sys-util, return code = 256)",
        "Setting up rsync",
    ],
    "rclone-retries": [
        "2025/01/01 10:00:00 ERROR : Attempt 1/3 failed with 1 errors and: unexpected EOF",
        "2025/01/01 10:01:00 ERROR : Attempt 2/3 succeeded",
    ],
    "wget-retries": [
        "Read error at byte 10/99 (Connection reset by peer). Retrying.",
        "",
        "'m.onnx' saved [99/99]",
    ],
    "script-retries": [NO_DNS, "make: *** [Makefile:3: data] Error 6", "Retrying in 5 s", progress(2), VALID],
    "retry-with-no-last-word": [NO_DNS, "Retrying (2/3)", "100%|#####| 9/9"],
    "smaller-batch": [traceback(OUT_OF_MEMORY), "Retrying with batch size 16", progress(9)],
    "second-build-try": [
        traceback(OUT_OF_MEMORY),
        progress(1),
        "[main.py:9 INFO] Finished building engines for bert",
    ],
    "tactics-skipped": [
        "[E] Error[2]: Error Code 2: OutOfMemory (no further information)",
        "&&&& PASSED trtexec",
    ],
    "probe-then-install": [
        traceback(NO_MODULE),
        "Collecting flash_attn",
        "Successfully installed flash_attn-2.5",
    ],
    "optional-import": [f"{NO_MODULE}, falling back to eager attention"],
    "ignored-by-make": [
        traceback(NO_MODULE),
        "make: [Makefile:9: stats] Error 1 (ignored)",
        "make: Leaving directory",
    ],
    "nvidia-artifacts": [
        VALID,
        traceback("FileNotFoundError: [Errno 2] No such file or directory: 'build/artifacts/x'"),
    ],
    "nvidia-perf-stats": [
        "Extra Perf Stats:",
        "    FileNotFoundError: Cannot find perf logs for lab at build/artifacts/closed/NVIDIA",
    ],
    "checker-passes": [
        "[checker.py:9 INFO] accuracy check (deterministic mode) in TEST01 failed",
        "SUMMARY: submission looks OK",
    ],
    "commit-subjects": [
        "HEAD is now at fdf1d09 Fix CUDA out of memory",
        "[main (root-commit) 1df1d09] No space left on device is now reported",
        "a3f1d09 Handle Segmentation fault",
    ],
    "exception-under-a-warning": [
        "WARNING:root:no apex, using native norm",
        traceback(NO_MODULE),
        progress(2),
    ],
    "tries-a-smaller-batch": ["Batch 512 failed with CUDA out of memory, trying 256", "Batch 256 fits"],
    "polls-a-server": ["curl: (7) Connection refused", 'INFO: 127.0.0.1:4 - "GET /health HTTP/1.1" 200 OK'],
    "slurm-changes-folder": [
        "error: couldn't chdir to `/a': No such file or directory: going to /tmp instead"
    ],
    "autotuner": [
        "E0304 10:01:00.1 4 select_algorithm.py:13] No valid triton configs. Required: 9, Hardware limit: 8"
    ],
    "says-failed-and-goes-on": ["Failed to read the GPU clocks", "Samples per second: 12"],
    "destructor": [VALID, "Exception ignored in: <function Engine.__del__>", traceback(ODD)],
    "resolver-complains": [
        "ERROR: pip's dependency resolver does not currently take into account all the packages"
    ],
    "shell-noise": [
        "./env.sh: line 3: lsb_release: command not found",
        "cp: cannot stat 'x': No such file or directory",
        progress(5),
    ],
    "error-then-work": ["ERROR: the metrics port is taken", progress(20)],
    "says-it-finished": [
        "ls: cannot access 'old': No such file or directory",
        "Benchmark completed successfully",
    ],
    "counts": [
        "Word error rate: 7.4%",
        "Failed requests: 0",
        "errors: 0",
        "0 failed, 12 passed",
        "Error: 0.0031",
    ],
    "settings": [
        "timeout: 3600",
        "log level: ERROR",
        "oom_retry : True",
        "NCCL_DEBUG=WARN",
        '"OOMKilled": false',
    ],
    "file-names": [
        "[ 62%] Building CXX object out_of_memory_error.cc.o",
        "inflating: docs/ERROR.md",
        "Compiling failed_test.py",
    ],
    "source-code": [
        '    raise RuntimeError("CUDA out of memory")',
        "    except MemoryError:",
        '+ echo "No space left on device"',
    ],
    "source-code-in-a-box": [
        '│ ❱ 12 │   fail("CUDA out of memory")   │',
        "│ /work/MemoryError.py:12 in run │",
    ],
    "tactic-fails": [
        "[TRT] [E] Error Code: 9: Skipping tactic 0x1 due to exception Cask convolution execution"
    ],
    "compiler-warning": [
        "a.cc:3:5: warning: unused variable 'error'",
        '    3 |   log("Segmentation fault");',
    ],
    "model-output": ['Output [Text 0 Beam 0]: "Permission denied, said the guard. Error: he was Killed"'],
    "test-names": ["tests/test_a.py::test_MemoryError PASSED", "=== 3 passed in 0.1s ==="],
    "cmake-probes": ["-- Could NOT find MKL (missing: MKL_DIR)", "-- Performing Test HAS_AMX - Failed"],
    "gpu-facts": [
        "GPU 0 supports bfloat16, compute capability 8.0",
        "[I] FP8 is not supported on SM 80, using FP16",
    ],
    "nccl-probes": ["gpu3:1:1 [0] NCCL INFO NET/Plugin : libnccl-net.so: cannot open shared object file"],
    "console-calls-short-runs-invalid": [VALID, "performance: result_validity: INVALID"],
    "our-own-notes": ["[mlconform] $ sh -c 'echo CUDA out of memory; exit 1'", "hello"],
    "says-it-will-go-on": ["Will ignore error and continue. Error: [Errno 13] Permission denied: '/cache'"],
    "exit-zero": ["container exited with code 0", "return code = 0"],
}

FAILED = {
    "cause-not-consequence": (
        "gpu-memory",
        [OUT_OF_MEMORY, traceback("AttributeError: 'NoneType' object has no attribute 'run'"), MAKE_FAILED],
    ),
    "what-follows-a-failed-step": (
        "dependency",
        [
            "ERROR: No matching distribution found for onnx==9",
            "The command '/bin/sh -c ./set-up.sh' returned a non-zero code: 1",
            "docker: Error response from daemon: pull access denied for bench",
        ],
    ),
    "ends-while-retrying": (
        "network",
        ["Collecting numpy", *["WARNING: Retrying after connection broken by 'ProxyError()'"] * 3],
    ),
    "nccl-only-ever-warns": (
        "host-memory",
        [
            "n1:7:7 [0] NCCL WARN Error: failed to extend /dev/shm/nccl-a",
            "n1:7:7 [0] NCCL INFO shm.cc:9 -> 2",
        ],
    ),
    "reason-in-a-plain-sentence": ("missing-artifact", ["There are no shards in the folder", MAKE_FAILED]),
    "reason-before-a-traceback": (
        "bad-config",
        ["The scenario must be Offline", traceback("RuntimeError: Run harness failed!")],
    ),
    "harmless-last-words-are-no-excuse": (
        "unknown",
        ["HW description file for lab not found. Copying from default", MAKE_FAILED],
    ),
    "rank-zero-is-no-count": ("unknown", ["ERROR: rank 0 failed"]),
    "first-of-a-chain": (
        "disk-space",
        [traceback(DISK_FULL), "During handling of the above exception:", traceback(NO_MODULE)],
    ),
    "download-not-the-missing-file": (
        "network",
        [NO_DNS, traceback("FileNotFoundError: [Errno 2] No such file or directory: 'm.onnx'")],
    ),
    "network-not-the-pin": (
        "network",
        [
            "WARNING: Retrying after 'Temporary failure in name resolution'",
            "ERROR: No matching distribution found for torch",
        ],
    ),
    "driver-warning-is-beside-the-point": (
        "missing-artifact",
        [OLD_DRIVER, traceback("FileNotFoundError: [Errno 2] No such file or directory: 'm.onnx'")],
    ),
    "driver-warning-explains-the-engine": ("driver", [OLD_DRIVER, "[E] Failed to deserialize engine"]),
    "retry-warning-is-beside-the-point": (
        "dependency",
        ["WARNING: Retrying after 'Temporary failure in name resolution'", traceback(NO_MODULE)],
    ),
    "exception-in-a-worker-though-loadgen-ends": (
        "gpu-memory",
        [traceback(OUT_OF_MEMORY), "No errors encountered during test."],
    ),
    "complaint-before-a-verdict": (
        "invalid-run",
        ["ERROR: could not load the metrics plugin", "Result is : INVALID"],
    ),
    "probe-for-a-driver-is-no-excuse": ("dependency", ["sh: 1: nvidia-smi: not found", traceback(NO_MODULE)]),
    "no-driver-at-all": ("driver", ["sh: 1: nvidia-smi: not found", MAKE_FAILED]),
    "compiler-not-pip": (
        "host-memory",
        ["error: subprocess-exited-with-error", "g++: fatal error: Killed signal terminated program cc1plus"],
    ),
    "time-limit-not-the-kill": (
        "timeout",
        ["Killed", "slurmstepd: error: *** JOB 8 ON n1 CANCELLED AT 10:00 DUE TO TIME LIMIT ***"],
    ),
    "parallel-make-goes-on": (
        "dependency",
        [
            "a.cc:1:9: fatal error: cuda.h: No such file or directory",
            progress(900),
            "[100%] Built target b",
            MAKE_FAILED,
        ],
    ),
    "later-failure-not-the-survived-one": ("gpu-memory", [NO_MODULE, progress(9), traceback(OUT_OF_MEMORY)]),
    "later-kill-not-the-survived-one": ("host-memory", [NO_MODULE, progress(9), "Killed"]),
    "distant-error-is-no-excuse": ("unknown", [NO_MODULE, progress(300), traceback(ODD)]),
    "error-before-a-success-is-no-excuse": ("unknown", [NO_DNS, "'m.onnx' saved [99/99]", MAKE_FAILED]),
    "noise-is-no-excuse": ("unknown", ["sh: 1: lsb_release: not found", traceback(ODD), MAKE_FAILED]),
    "old-noise-is-no-excuse": ("unknown", ["sh: 1: lsb_release: not found", progress(9), MAKE_FAILED]),
    "warning-is-no-excuse": ("unknown", ["[W] Skipping tactic: CUDA out of memory", traceback(ODD)]),
    "fallback-warning-is-no-excuse": (
        "dependency",
        ["WARNING: no apex, using native norm", traceback(NO_MODULE)],
    ),
    "every-try-fails": ("network", [NO_DNS, "Retrying", NO_DNS, "Retrying", NO_DNS]),
    "cut-off-at-a-retry": ("network", [NO_DNS, "Retrying in 5 s"]),
    "next-job-passes": ("gpu-memory", [traceback(OUT_OF_MEMORY), MAKE_FAILED, progress(5), VALID]),
    "fails-after-a-valid-run": ("disk-space", [VALID, traceback(DISK_FULL)]),
    "clean-up-says-done": ("gpu-memory", [traceback(OUT_OF_MEMORY), "Done."]),
    "unrelated-install-succeeds": (
        "gpu-memory",
        [traceback(OUT_OF_MEMORY), "Successfully installed tabulate-0.9"],
    ),
    "invalid-though-the-harness-passed": (
        "invalid-run",
        ["Result is : INVALID", "&&&& PASSED harness", VALID],
    ),
    "crash-after-a-short-run": ("unknown", ["Result is : INVALID", "Segmentation fault (core dumped)"]),
    "exits-zero": ("bad-config", ["[main.py:160 WARNING] No registered config for lab.bert.Offline", "Done"]),
    "fatal-whatever-it-says": ("unknown", [traceback("RuntimeError: no way of falling back")]),
    "debug-advice-is-no-log-level": (
        "unknown",
        ["NCCL failure a.cu:9 (run with NCCL_DEBUG=INFO for details)"],
    ),
    "traceback-cut-off": ("unknown", ["Traceback (most recent call last):", '  File "a.py", line 1, in f']),
    "error-then-shutdown": ("unknown", ["E0301 10:00:00.1 37 model.cc:6] the widget is sad", progress(5)]),
    "image-build-step": (
        "dependency",
        ['ERROR: failed to solve: process "sh -c pip install x" did not complete successfully: exit code: 1'],
    ),
    "optional-is-only-a-word": ("unknown", ["RuntimeError: bad optional access"]),
    "crash-in-mlcflow": ("automation", [traceback("KeyError: 'x'", "/venv/site-packages/mlc/action.py")]),
    "crash-in-cm": ("automation", [traceback("KeyError: 'x'", "/venv/site-packages/cmind/core.py")]),
    "torchrun-reports-a-bus-error": ("host-memory", ["ERROR:api:failed (exitcode: -7) local_rank: 1"]),
    "no-command": ("dependency", ["./build.sh: line 2: nvcc: command not found"]),
    "no-script": ("missing-artifact", ["sh: ./run.sh: No such file or directory"]),
    "killed-in-a-progress-bar": ("host-memory", ["Loading:  71%|###  | 5/7 [00:52<00:21, 10.6s/it]Killed"]),
}
