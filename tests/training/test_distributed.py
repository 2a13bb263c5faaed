"""Real launchers and real DeepSpeed engines, on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

import speechlm

ROOT = Path(__file__).parents[2]
SCRIPT = str(ROOT / "training/train.py")
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "CUDA_VISIBLE_DEVICES": "",
}


@pytest.fixture
def start(tmp_path):
    started = []

    def call(command, **environment):
        log = tmp_path / f"{len(started)}.log"
        with log.open("w") as file:
            options = {"stdout": file, "stderr": file, "cwd": ROOT, "start_new_session": True}
            process = subprocess.Popen(list(map(str, command)), env=os.environ | ENVIRONMENT | environment, **options)
        process.log = log
        started.append(process)
        return process

    yield call
    kill(started)


def kill(processes):
    parents = [psutil.Process(process.pid) for process in processes if process.poll() is None]
    doomed = [*parents, *(child for parent in parents for child in parent.children(recursive=True))]
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(doomed, timeout=3)


def finish(processes, status=0):
    for process in processes:
        assert process.wait(timeout=240) == status, process.log.read_text()[-3000:]
    return processes[0].log.read_text()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def two_machines(start, zero, *arguments):
    options = f"--zero_stage {zero} --num_machines 2 --num_processes 2 --main_process_ip 127.0.0.1".split()
    command = ["accelerate", "launch", "--config_file", "configs/accelerate/nodes.yaml", *options]
    command += ["--main_process_port", free_port()]
    return [start([*command, "--machine_rank", rank, SCRIPT, *arguments]) for rank in (0, 1)]


def weights(run, part="decoder"):
    return load_file(
        run / "model" / part / ("pretrained/model.safetensors" if part == "decoder" else "weights.safetensors")
    )


def assert_same_weights(run, other, part="decoder", atol=2e-4):
    """Training moves a weight by about 2e-2. Adam magnifies rounding where a gradient is all but zero."""
    ours, theirs = weights(run, part), weights(other, part)
    torch.testing.assert_close(ours, theirs, atol=10 * atol, rtol=0)
    assert max((ours[name] - theirs[name]).abs().mean() for name in ours) <= atol


def after_a_checkpoint(run, processes):
    deadline = time.monotonic() + 240
    while not any(run.glob("decoder-*/step-*")):
        assert time.monotonic() < deadline and processes[0].poll() is None, processes[0].log.read_text()[-3000:]
        time.sleep(0.005)


OFTEN = "decoder.training.checkpoint_minutes=0"


@pytest.mark.parametrize("zero", [1, 2, 3])
def test_two_machines_reach_the_weights_of_one_process_even_if_killed(trained, tokenized, start, cli, zero):
    arguments = (trained, f"output={tokenized}", OFTEN)
    if zero > 1:
        after_a_checkpoint(tokenized, launchers := two_machines(start, zero, *arguments))
        kill(launchers)
        refused = cli("train", *arguments)
        assert refused.status == 1 and f"saved with ZeRO-{zero} on 2 processes" in refused.errors[-1]
    log = finish(two_machines(start, zero, *arguments))
    assert ("decoder: resuming after step" in log) == (zero > 1)
    assert len(list(tokenized.glob("decoder-*/step-*/pytorch_model/*optim_states.pt"))) == 2
    for part in ("decoder", "renderer"):
        assert_same_weights(tokenized, trained.parent / "run", part)
    ours, theirs = (
        cli("run", "mt en fr", "A cab.", "-m", run / "model") for run in (tokenized, trained.parent / "run")
    )
    assert ours.status == 0 and ours.out == theirs.out


def test_a_killed_run_ends_exactly_as_an_unbroken_one(trained, tokenized, start):
    command = [sys.executable, SCRIPT, trained, f"output={tokenized}", OFTEN]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    after_a_checkpoint(tokenized, processes := [start(command, **threads)])
    kill(processes)
    assert "decoder: resuming after step" in finish([start(command, **threads)])
    assert_same_weights(tokenized, trained.parent / "run", atol=0)
    [log] = tokenized.glob("decoder-*/log.jsonl")
    entries = map(json.loads, log.read_text().splitlines())
    assert [entry["step"] for entry in entries if "train" in entry] == list(range(1, 21))


def test_sigterm_saves_first_and_ddp_resumes_with_more_processes(trained, tokenized, start):
    arguments = [SCRIPT, trained, f"output={tokenized}"]
    process = start([sys.executable, *arguments])
    while not any('"train"' in log.read_text() for log in tokenized.glob("decoder-*/log.jsonl")):
        assert process.poll() is None
        time.sleep(0.002)
    process.terminate()
    assert "run again to resume" in finish([process], status=143)
    torchrun = ["torchrun", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    assert "decoder: resuming after step" in finish([start([*torchrun, *arguments])])
    assert_same_weights(tokenized, trained.parent / "run")


def test_the_slurm_script_runs_every_stage_in_bf16_under_zero_3(trained, tmp_path, start):
    """With stand-ins for Slurm's two commands, which start a task for each of two machines."""
    stand_ins = {
        "scontrol": "echo 127.0.0.1",
        "srun": 'shift; SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@" && wait $!',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_NODELIST": "a,b", "SLURM_NNODES": "2", "SLURM_GPUS_ON_NODE": "1", "ZERO_STAGE": "3"}
    changes = ["precision=bf16", "decoder.lora.rank=2", "decoder.training.gradient_checkpointing=true"]
    command = ["bash", "training/slurm.sh", trained, f"output={tmp_path / 'run'}", *changes]
    finish([start(command, PATH=f"{tmp_path}:{ENVIRONMENT['PATH']}", PORT=str(free_port()), **slurm)])
    assert speechlm.load(tmp_path / "run/model").run("tts en", "A cab.").audio.seconds > 0


def test_the_tokenizer_script_compares_variants(trained, tokenized, start):
    config = trained.with_name("variants.yaml")
    config.write_text(trained.read_text().replace("output: run", f"output: {tokenized}"))
    log = finish([start([sys.executable, "tokenizers/fit.py", config, "tokenizer.projection=null tokenizer.levels=1"])])
    assert [line.split("\t")[2] for line in log.splitlines() if "\t" in line] == ["bits a second", "200.0", "100.0"]
