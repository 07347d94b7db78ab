import re
import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples" / "digits.py"


def test_two_epochs_give_an_export_that_reads_most_digits(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [str(SCRIPT), "--epochs", "2"])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert float(re.search(r"accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) > 85
