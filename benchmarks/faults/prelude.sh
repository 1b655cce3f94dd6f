# What every fault's setup can use. maker.py sets TOP (the fault's own folder), INPUTS and FAULTS.

export LANG=C.UTF-8 USER=mlperf PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1 DO_NOT_TRACK=1
export HF_HUB_OFFLINE=1 HF_HUB_DISABLE_UPDATE_CHECK=1 HF_HUB_DISABLE_TELEMETRY=1
export PIP_CONFIG_FILE=/dev/null PIP_NO_INDEX=1 PIP_DISABLE_PIP_VERSION_CHECK=1
export GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo DOCKER_HOST=unix://$TOP/docker.sock
export GIT_CONFIG_NOSYSTEM=1 GIT_TERMINAL_PROMPT=0 GIT_{AUTHOR,COMMITTER}_{NAME=mlperf,EMAIL=mlperf@localhost}
ulimit -c 0

INFERENCE=$MLCONFORM_TEST_INFERENCE
MIRROR=http://127.0.0.1:8080
# Root without its capabilities is refused as any user is, and can still read a Python in root's home.
AS_USER="setpriv --bounding-set=-all --inh-caps=-all"
TORCHRUN="python3 -m torch.distributed.run --master-addr=127.0.0.1 --master-port=29500"

# Ways to do damage

halve() { truncate -s $(($(stat -c %s "$1") / 2)) "$1"; }
noise() { head -c "$2" /dev/urandom >"$1"; }
scribble() { head -c "$3" /dev/urandom | dd of="$1" bs=1 seek="$2" conv=notrunc; } # FILE OFFSET BYTES
small_disk() { mkdir -p "$1"; mount -t tmpfs -o "$2" tmpfs "$1"; }               # FOLDER OPTIONS
foreign() { chown 1001:1001 "$2"; chmod "$1" "$2"; }                             # MODE PATH
limit_memory() { ulimit -v $(($1 * 1024)); }                                       # MiB

set_json() { # FILE KEY VALUE
    python3 -c 'import json, sys
_, file, key, value = sys.argv
json.dump(json.load(open(file)) | {key: json.loads(value)}, open(file + "~", "w"), indent=2)' "$@"
    mv "$1~" "$1"
}

uninstall() { # Hides the package that is imported under this name, in each folder that has it.
    for folder in $(python3 -c 'import sys; print(*sys.path)'); do
        if compgen -G "$folder/$1*"; then mask "$folder" "$1"; fi
    done
}

mask() { # FOLDER PREFIX: in this fault's mounts, the folder lacks the entries that start so.
    local layer entry
    layer=$(mktemp -d)
    mkdir "$layer"/{upper,work}
    for entry in "$1/$2" "$1/$2"[-.]*; do mknod "$layer/upper/${entry##*/}" c 0 0; done # Whiteouts.
    mount -t overlay overlay -o "lowerdir=$1,upperdir=$layer/upper,workdir=$layer/work" "$1"
}

# Files and servers

script() { { echo '#!/bin/bash' && cat; } >"$1" && chmod +x "$1"; }

await_port() {
    for _ in {1..1200}; do
        if (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; then return; fi
        sleep 0.1
    done
    return 1
}

host() { # BEHAVIOUR [PORT [CERTIFICATE]]: serves $TOP/www, as host.py explains.
    mkdir -p "$TOP/www"
    (cd "$TOP/www" && exec python3 "$FAULTS/host.py" "${2:-8080}" "$1" $3) 3>&- &
    await_port "${2:-8080}"
}

hosted() { mkdir -p "$(dirname "$TOP/www/$1")"; noise "$TOP/www/$1" "${2:-400K}"; }

self_signed() {
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout "$TOP/key" -out "$TOP/certificate"
    cat "$TOP/key" >>"$TOP/certificate"
    host files 8443 "$TOP/certificate"
}

hub() { host "$1"; export HF_HUB_OFFLINE=0 HF_ENDPOINT=$MIRROR; }

archive() { # Of a few images, in the format that the name gives.
    mkdir -p "$TMPDIR/val" "$(dirname "$1")"
    for number in {1..8}; do noise "$TMPDIR/val/ILSVRC2012_val_0000000$number.JPEG" 100K; done
    case $1 in
    *.zip) python3 -m zipfile -c "$1" "$TMPDIR/val" ;;
    *) tar -caf "$1" -C "$TMPDIR" val ;;
    esac
}

repository() { # NAME: commits $TOP/NAME, and publishes it as $MIRROR/NAME.git.
    mkdir -p "$TOP/$1"
    echo "$1" >"$TOP/$1/README.md"
    git -C "$TOP/$1" init -b master
    git -C "$TOP/$1" add .
    git -C "$TOP/$1" commit -m Start
    git clone --bare "$TOP/$1" "$TOP/www/$1.git"
    git -C "$TOP/www/$1.git" update-server-info
}

wheel() { # NAME VERSION [A LINE OF METADATA]: an empty package in ./wheels.
    local info=$TMPDIR/$1-$2.dist-info
    mkdir -p "$info" wheels
    printf 'Metadata-Version: 2.1\nName: %s\nVersion: %s\n%s\n' "$@" >"$info/METADATA"
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >"$info/WHEEL"
    touch "$info/RECORD"
    python3 -m zipfile -c "wheels/$1-$2-py3-none-any.whl" "$info"
}

venv() { python3 -m venv "$TOP/venv"; source "$TOP/venv/bin/activate"; }

# Inputs, which are made once and then copied

made() {
    if [ -e "$INPUTS/$1.made" ]; then return; fi
    rm -rf "${INPUTS:?}/$1"
    mkdir "$INPUTS/$1"
    (
        cd "$INPUTS/$1"
        if declare -F "make_$1"; then "make_$1"; else python3 "$FAULTS/inputs.py" "$1"; fi
    )
    touch "$INPUTS/$1.made"
}

given() { made "$1"; cp -a "$INPUTS/$1/." .; }

few_queries() { printf '*.*.%s\n' "min_duration = 0" {min,max}"_query_count = ${1:-4}" "target_qps = 1" >user.conf; }

# The built-in harness

WORKLOAD="python3 -m mlconform.workloads"

request() { # STAGE MODEL [KEY=JSON ...], where a key is the recipe's or the stage's.
    mkdir -p engine
    few_queries
    python3 - "$@" >request.json <<'END'
import json, os, sys
_, stage, model, *pairs = sys.argv
recipe = {"model": model, "size": "tiny", "precision": "fp32", "format": "export", "batch_size": 2, "weights": None}
task = {"stage": stage, "device": "cpu", "engine_dir": os.path.abspath("engine"), "recipe": recipe}
task |= {"loadgen_name": model, "scenario": "Offline", "samples": 4}
for key, value in (pair.split("=", 1) for pair in pairs):
    (recipe if key in recipe else task)[key] = json.loads(value) if value.isdigit() or value == "true" else value
print(json.dumps(task))
END
}

make_engine() { request build resnet50; $WORKLOAD; }
make_gguf() { request prepare llama2-70b context=256 longest_prompt=32 max_tokens=2 gguf=true; $WORKLOAD; }

# MLCommons' harnesses. Each function enters a copy of one, with sound inputs.

RESNET="python3 python/main.py --profile resnet50-onnxruntime --model resnet50_v1.onnx --dataset-path images \
    --scenario Offline --threads 1 --output output"
BERT="python3 run.py --backend=pytorch --scenario=Offline"
GPTJ="python3 main.py --scenario=Offline --model-path=checkpoint-final --dataset-path=cnn_eval.json --max_examples=4"
LLAMA="python3 main.py --scenario Offline --model-path Llama-2-chat-hf --dataset-path open_orca.pkl --device cpu \
    --total-sample-count 4 --user-conf user.conf"

harness() {
    mkdir -p "inference/$1"
    cp -r "$INFERENCE/$1/." "inference/$1"
    cd "inference/$1"
    few_queries
}

resnet() { harness vision/classification_and_detection; given resnet; export USE_GPU=no; }
gptj() { harness language/gpt-j; given gptj; }
llama() { harness language/llama2-70b; given llama; }

bert() {
    harness language/bert
    given bert
    touch tokenization.py # In place of a submodule that inference does not use.
    export ML_MODEL_FILE_WITH_PATH=model.pytorch
}

# LoadGen alone: sut.py runs SCENARIO in the working folder, after any Python that it is given.

sut() {
    few_queries "${2:-4}"
    cat >sut.py <<END
import sys, time
import mlperf_loadgen as lg

def issue(samples):
    for sample in samples:
        time.sleep(delay(sample))
        lg.QuerySamplesComplete([lg.QuerySampleResponse(sample.id, 0, 0)])

delay = lambda sample: 0.002
settings, logs = lg.TestSettings(), lg.LogSettings()
settings.scenario, settings.mode = lg.TestScenario.$1, lg.TestMode.PerformanceOnly
settings.FromConfig("user.conf", "resnet50", "$1")
logs.log_output.copy_summary_to_stdout, logs.enable_trace = True, False
$3
qsl = lg.ConstructQSL(1024, 1024, lambda samples: None, lambda samples: None)
lg.StartTestWithLogSettings(lg.ConstructSUT(issue, lambda: None), qsl, settings, logs)
END
    # LoadGen exits 0 whatever its verdict, so users look at the summary.
    script run_and_check.sh <<<'python3 sut.py && grep -q "Result is : VALID" mlperf_log_summary.txt'
}

# Servers

SERVE="python3 -m transformers.cli.transformers serve --host 127.0.0.1 --port 8000"
LLAMA_SERVER="$MLCONFORM_LLAMA_SERVER --host 127.0.0.1 --port 8000 --offline --threads 1"

with_client() { # SERVER: serve_and_run.sh starts it, runs the client on standard input, and stops it.
    script serve_and_run.sh <<END
$* &
server=\$!
until curl -sf http://127.0.0.1:8000/health >/dev/null; do kill -0 \$server || exit 1; sleep 1; done
$(cat)
status=\$?
kill \$server 2>/dev/null
wait
exit \$status
END
}

# MLCommons' automation

QUIET="--quiet --env.MLC_SKIP_SYS_UTILS=yes --env.MLC_SUDO_USER=no"
MLC_RESNET="run-mlperf,inference,_find-performance --model=resnet50 --implementation=reference --device=cpu \
    --framework=onnxruntime --scenario=Offline --execution_mode=test --test_query_count=10 --hw_name=box --rerun \
    --pip_loadgen=yes --adr.loadgen.tags=_from-pip --imagenet_preprocessed_path=$INPUTS/mlc/preprocessed \
    --env.MLC_MLPERF_CUSTOM_MODEL_PATH=$INPUTS/mlc/resnet50_v1.onnx"

mlc_environment() { # MLC installs system packages even when it is told not to, so it gets no means to.
    mkdir -p "$TOP/bin"
    for program in sudo apt apt-get dnf yum; do ln -sf /bin/false "$TOP/bin/$program"; done
    export PATH=$TOP/bin:$MLCONFORM_TEST_MLC_VENV/bin:$PATH MLC_REPOS=$INPUTS/mlc/repos
    export GIT_CONFIG_GLOBAL=$INPUTS/mlc/gitconfig MLC_SUDO_USER=no
}

make_mlc() {
    mlc_environment
    python3 "$FAULTS/inputs.py" resnet
    cp -r "$MLCONFORM_TEST_MLC_SCRIPTS" mlperf-automations
    mkdir inference
    tar -C "$INFERENCE" -c --exclude=directory_structure_samples --exclude=yolo \
        loadgen mlperf.conf tools vision/classification_and_detection | tar -C inference -x
    git -C inference init -b master
    git -C inference add .
    git -C inference commit -qm "The parts that ResNet needs"
    git config --global protocol.allow never
    git config --global protocol.file.allow always
    for end in "" .git; do
        git config --global --add "url.file://$PWD/inference.insteadOf" "https://github.com/mlcommons/inference$end"
    done
    mlc add repo "$PWD/mlperf-automations"
    mlcr get,dataset-aux,imagenet-aux $QUIET "--env.MLC_DOWNLOAD_LOCAL_FILE_PATH=$PWD/labels.tar.gz" \
        "--const.MLC_DOWNLOAD_CHECKSUM=$(md5sum <labels.tar.gz | cut -c-32)"
    mlcr $MLC_RESNET $QUIET
}

mlc_home() { # One that has run ResNet once. It holds absolute paths, so the copy is mounted in its place.
    made mlc
    cp -a "$INPUTS/mlc" "$TOP/mlc"
    mount --bind "$TOP/mlc" "$INPUTS/mlc"
    mlc_environment
}

# Containers

IMAGE=localhost/mlperf-inference:latest

engine() { # Podman with storage of its own, and a busybox image.
    mount -t tmpfs run /run
    export CONTAINERS_CONF=$TOP/containers.conf CONTAINERS_STORAGE_CONF=$TOP/storage.conf
    export CONTAINERS_REGISTRIES_CONF=$TOP/registries.conf
    cat >"$CONTAINERS_CONF" <<END
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
netns = "host"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "$TOP/podman"
[network]
network_config_dir = "$TOP/networks"
END
    printf '[storage]\ndriver = "vfs"\ngraphroot = "%s"\nrunroot = "/run/storage"\n' "$TOP/storage" >"$TOP/storage.conf"
    printf '[[registry]]\nlocation = "127.0.0.1:8080"\ninsecure = true\n' >"$TOP/registries.conf"
    mkdir -p "$TOP"/image/{bin,tmp,work}
    cp "$(command -v busybox)" "$TOP/image/bin"
    for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "$TOP/image/bin/$applet"; done
    tar -C "$TOP/image" -c . | podman import --change 'ENV PATH=/usr/bin:/bin' - "$IMAGE"
}

docker_engine() { # The same, behind the socket of the docker client.
    engine
    podman system service --time=0 "$DOCKER_HOST" 3>&- &
    for _ in {1..100}; do if docker version; then return; else sleep 0.2; fi; done
    return 1
}

# Wrappers. Each writes a file that runs COMMAND, and makes COMMAND run that file.

quoted() { "$PYTHON" -c 'import shlex, sys; print(shlex.join(sys.argv[1:]))' "${COMMAND[@]}"; }
PYTHON=$(command -v python3)

under_make() {
    printf 'run: run_harness\n\nrun_harness:\n\t@%s\n' "$(quoted | sed 's/\$/$$/g')" >Makefile.run
    printf 'all:\n\t@$(MAKE) -f Makefile.run run\n' >GNUmakefile
    COMMAND=(make)
}

under_bash() { # A job script, with the harmless failures that such scripts have before and after the work.
    script launch.sh <<END
set -eo pipefail
trap 'echo "[\$(date +%T)] Collecting results"; cp build/logs/*/summary.txt "\$HOME" || true' EXIT
echo "[\$(date +%T)] Job started on \$(uname -sm), \$(python3 --version)"
echo "Revision: \$(git describe --tags || echo unknown)"
numactl --hardware || true
df -h .
$(quoted) 2>&1 | tee "\$TMPDIR/console.txt"
echo "[\$(date +%T)] Finished"
END
    COMMAND=(./launch.sh)
}

under_retries() {
    script retry.sh <<END
for attempt in 1 2 3; do
    $(quoted) && exit
    echo "Attempt \$attempt of 3 failed with status \$?"
done
echo "Giving up"
exit 1
END
    COMMAND=(./retry.sh)
}

under_subprocess() {
    quoted >"$TOP/command"
    cat >driver.py <<'END'
import logging, os, shlex, subprocess

def run_command(command):
    logging.info("Running the next step")
    subprocess.run(command, check=True)

logging.basicConfig(level=logging.INFO, format="[%(asctime)s %(filename)s:%(lineno)d %(levelname)s] %(message)s")
run_command(shlex.split(open(os.environ["TOP"] + "/command").read()))
END
    COMMAND=(python3 driver.py)
}

under_multiprocessing() {
    quoted >"$TOP/action"
    cat >actions.py <<'END'
import multiprocessing, os, subprocess

def handle():
    subprocess.check_call(open(os.environ["TOP"] + "/action").read().strip(), shell=True)

if __name__ == "__main__":
    worker = multiprocessing.Process(target=handle)
    worker.start()
    worker.join()
    if worker.exitcode:
        raise RuntimeError("The action did not succeed")
END
    COMMAND=(python3 actions.py)
}

under_mlcr() { # The command keeps its own PATH, and so its own Python.
    script "$TOP/run.sh" <<<"PATH='$PATH'; cd '$PWD'; $(quoted)"
    mlc_home
    COMMAND=(mlcr benchmark,program $QUIET "--env.MLC_RUN_CMD=$TOP/run.sh" "--env.MLC_RUN_DIR=$PWD")
}
