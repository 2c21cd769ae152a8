import pytest

from tests.support import run_command


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("reditt fit missing.csv --out runs/run", "no file or directory"),
        ("reditt fit simulator --out run --model.widht 3", "widht"),
        ("reditt fit simulator --out run --config papre", "neither a file nor one of"),
        ("reditt fit simulator --out run --trainer.max_epochs 0", "at least 1"),
        ("reditt fit simulator", "--out"),
        ("reditt predict run log.csv --horizon 3 --out log.csv", "is an input"),
        ("reditt next 007 log.csv", "007 is not a run directory"),
        ("eventtsf predict run s.csv --plot figure.bmp", ".png"),
        ("eventtsf forecast", "invalid choice: 'forecast'"),
    ],
)
def test_bad_command_names_its_cause_and_writes_nothing(arguments, cause, run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in run_cli(*arguments.split(), succeeds=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("program", ["reditt", "eventtsf"])
def test_help_imports_no_heavy_library(program):
    output = run_command(program, "fit", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "--model.width" in output
    modules = {line.rpartition("|")[2].strip() for line in output.splitlines() if line.startswith("import time:")}
    assert "jsonargparse" in modules
    assert not {"torch", "pandas", "numpy"} & modules
