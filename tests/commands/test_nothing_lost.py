import subprocess
import sys
from pathlib import Path

import pytest
from support import CASES

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.app import collecting
from dyna_cpm.app.cli import main
from dyna_cpm.reporting import report


def test_the_slower_of_two_collects_does_not_overwrite_the_other(monkeypatch):
    play = collecting.log_columns

    def overtaken(*arguments):
        Path("log.csv").write_text("the other's")
        return play(*arguments)

    monkeypatch.setattr(collecting, "log_columns", overtaken)
    with pytest.raises(UserError, match="never overwritten"):
        dyna_cpm.collect("fuzzy-bear", episodes=5, out="log.csv")
    assert [x.read_text() for x in Path().iterdir()] == ["the other's"]


def test_an_interrupted_improve_does_not_block_its_folder(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = ["improve", str(CASES / "avoid-fuzzy-bear.csv"), "--out", "run"]
    with monkeypatch.context() as patch:
        patch.setattr(report, "publish", interrupt)
        assert main(command) == 130
    assert Path("run/policy.safetensors").exists()
    assert main(command) == 0
    assert main(command) == 2


def test_users_text_commands_neither_the_terminal_nor_the_page(capsys):
    rows = [f"{x},\x1b[31m<b>{x == y},{int(x == y)},1" for x in "pq" for y in "pq"] * 50
    Path("log.csv").write_text("\n".join(["obs_\x1b]0;x,action,reward,\x9b2J", *rows]), "utf-8")
    assert main(["improve", "log.csv", "--rules", "2", "--out", "run"]) == 0
    assert main(["decide", "run", "log.csv", "--out", "out.csv"]) == 0
    assert main(["improve", "log.csv", "--observations", "other"]) == 2
    assert "".join(capsys.readouterr()).replace("\n", "").isprintable()
    assert "<b>True" not in Path("run/report.html").read_text()


@pytest.mark.parametrize("command", ["--help", "study --list", "analyze fuzzy-bear"])
def test_a_closed_pipe_is_quiet(command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "dyna_cpm", *command.split()], **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
