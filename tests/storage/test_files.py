import subprocess
import sys

import pytest
import torch

from speechlm import OutputError
from speechlm.storage.files import cached, folder_digest, remembered_digest, staged
from speechlm.storage.weights import apply_difference, as_int8, difference, load_module, write_state


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OutputError, match="No space"), staged(tmp_path / "a") as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_failed_build_is_not_cached():
    with pytest.raises(ZeroDivisionError):
        cached("failing", lambda folder: 1 / 0)
    assert (cached("failing", lambda folder: (folder / "made").touch()) / "made").exists()


def test_processes_that_start_together_build_once():
    script = """
import time
from speechlm.storage.files import cached
def build(folder):
    print("built")
    time.sleep(0.5)
    (folder / "made").write_text("whole")
print((cached("shared", build) / "made").read_text())
"""
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert sorted(process.communicate()[0] for process in processes) == ["built\nwhole\n", "whole\n", "whole\n"]


def test_a_difference_restores_most_of_a_change_and_all_added_rows():
    torch.manual_seed(0)
    base, tuned, restored = torch.nn.Embedding(50, 64), torch.nn.Embedding(60, 64), torch.nn.Embedding(60, 64)
    tuned.weight.data[:50] = base.weight.data + 0.1 * torch.randn(50, 64)
    restored.weight.data[:50] = base.weight.data
    apply_difference(restored, difference(tuned, base))
    error = (restored.weight - tuned.weight).detach()
    assert error[:50].std() < 0.012
    assert error[50:].abs().max() < 0.002


def test_eight_bit_weights_load_close_to_the_originals(tmp_path):
    layer = torch.nn.Linear(512, 256)
    write_state(as_int8(layer.state_dict()), tmp_path / "w")
    assert (tmp_path / "w").stat().st_size < 1.1 * 512 * 256
    loaded = load_module(lambda: torch.nn.Linear(512, 256), tmp_path / "w")
    torch.testing.assert_close(loaded.weight, layer.weight, atol=3e-4, rtol=0)


def test_a_remembered_digest_follows_the_contents(tmp_path):
    for content in (b"one", b"three", b"one"):
        (tmp_path / "weights").write_bytes(content)
        assert remembered_digest(tmp_path) == remembered_digest(tmp_path) == folder_digest(tmp_path)
