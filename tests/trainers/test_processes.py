"""Runs in child processes: killed, interrupted, and spread over devices and processes."""

import json
import signal
import socket
from pathlib import Path

import numpy as np
import pytest

from framework import distribute
from tests.effort import IS_THOROUGH, thorough

pytestmark = pytest.mark.optimised

CHILD = Path(__file__).with_name("child.py")


@pytest.fixture
def launch(start, tmp_path):
    def launch(name, environment=None, **options):
        return start(
            CHILD, tmp_path / name, *(f"{key}={value!r}" for key, value in options.items()), **environment or {}
        )

    return launch


def ended(child, code=0):
    output = child.communicate(timeout=300)[0]
    assert child.returncode == code, output
    return output


def result(path, rank=0):
    return json.loads(path.with_suffix(f".{rank}").read_text())


def assert_same_run(first, second):
    assert (first["weights"], first["history"]) == (second["weights"], second["history"])


def assert_close_run(first, second):
    for name, value in first["weights"].items():
        np.testing.assert_allclose(second["weights"][name], value, atol=2e-5, err_msg=name)
    assert second["history"]["epochs"] == [pytest.approx(row, rel=1e-4) for row in first["history"]["epochs"]]


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(launch, tmp_path):
    ended(launch("whole"))
    whole = result(tmp_path / "whole")
    assert 7 < len(whole["history"]["epochs"]) < 30, "early stopping must end the run, after the kills"
    options = {"checkpoint": str(tmp_path / "run"), "checkpoint_every": 2}
    ways = ["write_bytes", "now", "replace", "unlink"] + IS_THOROUGH * [0.001, 0.004, "now", "write_bytes"]
    for index, how in enumerate(ways):
        store = {"mem_size": 2000} if index % 2 else {}
        output = ended(launch("broken", kill=(5 + index % 3, how), **store, **options), -signal.SIGKILL)
        assert ("Resuming from" in output) == bool(index) and "Warning" not in output
    for _ in range(2):  # the second time, it is over already
        ended(launch("broken", **options))
        assert_same_run(whole, result(tmp_path / "broken"))
    assert (tmp_path / "broken.csv").read_text() == (tmp_path / "whole.csv").read_text()
    assert len([path for path in (tmp_path / "run").iterdir() if path.name != ".lock"]) == 3


def test_signals_save_and_stop_and_a_live_folder_is_refused(launch, tmp_path):
    endless = {"checkpoint": str(tmp_path / "run"), "patience": 10**6, "epochs": 10**6, "progress": False}
    for number, code in ((signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)):
        child = launch("broken", kill=(20, "say"), **endless)
        assert any(line == "training\n" for line in child.stdout)
        if number == signal.SIGINT:
            child.send_signal(signal.SIGSTOP)
            assert "Another live run" in ended(launch("second", **endless), 1)
            child.send_signal(signal.SIGCONT)
        child.send_signal(number)
        step = int(ended(child, code).split("Stopped after step ")[1].split(";")[0])
        assert (tmp_path / "run" / f"step-{step:09d}.safetensors").exists()
    options = endless | {"epochs": step // 13 + 2}
    ended(launch("broken", **options))
    ended(launch("whole", **options | {"checkpoint": None}))
    assert_same_run(result(tmp_path / "whole"), result(tmp_path / "broken"))


@thorough
def test_devices_and_processes_agree_with_one_device_and_survive_a_death(launch, tmp_path):
    def pair(name, kill=(10**9, None), **options):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        launchers = [
            {"SLURM_NTASKS": "2", "SLURM_PROCID": "0"},
            {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1"},
        ]
        kills = [(10**9, None), kill]
        common = {"address": address, "epochs": 3, "mem_size": 2000} | options
        return [launch(name, launcher, kill=how, **common) for launcher, how in zip(launchers, kills, strict=True)]

    ended(launch("one", epochs=3, mem_size=2000))
    ended(launch("three", {"JAX_NUM_CPU_DEVICES": "3"}, epochs=3, devices="all"))
    one = result(tmp_path / "one")
    assert_close_run(one, result(tmp_path / "three"))

    first, second = map(ended, pair("two"))
    assert "epoch 3/3" in first and "epoch" not in second
    two = result(tmp_path / "two")
    assert_close_run(one, two)
    assert_same_run(two, result(tmp_path / "two", rank=1))
    assert two["read"] < 0.65 * one["read"]

    options = {"checkpoint": str(tmp_path / "run"), "checkpoint_every": 4}
    survivor, killed = pair("broken", kill=(18, "now"), **options)
    ended(killed, -signal.SIGKILL)
    assert survivor.wait(timeout=60) != 0
    assert "Resuming from" in "".join(map(ended, pair("broken", **options)))
    assert_same_run(two, result(tmp_path / "broken"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [((), "neither Slurm nor Open MPI"), (("127.0.0.1", 2, 0), "host:port"), (("127.0.0.1:1", 2, 2), "from 0 to 1")],
)
def test_distribute_checks_its_arguments(monkeypatch, arguments, words):
    for name in ("SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ValueError, match=words):
        distribute(*arguments)
