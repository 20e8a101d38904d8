"""The command for people who have an accelerator, run on the CPU."""

import tempfile

from experiments import accelerator


def results(output):
    return [line.split(" | ")[1] for line in output.splitlines() if line.startswith("|")][2:]


def test_every_check_passes_on_the_cpu(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    status, output = accelerator.main(["--quick", "--num_gpus=0"]), capsys.readouterr().out
    assert (status, results(output)) == (0, ["ok"] * 5), output
    assert "one_device on the CPU" in output and not any(tmp_path.iterdir())


def test_a_failure_is_reported_with_its_cause_and_its_logs(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    status, output = accelerator.main(["--quick", "--num_gpus=-1"]), capsys.readouterr().out
    assert (status, results(output)) == (1, ["FAILED"] * 5)
    assert "--num_gpus" in output and any(tmp_path.glob("*/mlp.log"))
