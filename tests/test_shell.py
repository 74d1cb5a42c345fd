import json
import subprocess
import sys
from pathlib import Path

from qsweep.shell import command_line

PRINT_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"


def test_a_shell_gives_a_program_the_very_words():
    words = ["--out", Path("my runs/été"), "-S", "train.seeds=[0, 1]", 'it\'s "$HOME"; *', "", 3]
    line = command_line(sys.executable, "-c", PRINT_ARGUMENTS, *words)
    assert json.loads(subprocess.check_output(line, shell=True)) == list(map(str, words))


def test_plain_words_stay_plain():
    assert command_line("qsweep", "train", "-S", "agent.gamma=0.9") == (
        "qsweep train -S agent.gamma=0.9"
    )


def test_windows_gets_double_quotes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    line = command_line("--out", "C:\\my runs\\", "C:\\runs", "a={b: 1}", 'say "hi"')
    assert line == '--out "C:\\my runs\\\\" C:\\runs "a={b: 1}" "say ""hi"""'
