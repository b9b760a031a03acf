import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from dualflat.cli import _app


def run(*arguments):
    return CliRunner().invoke(
        _app, [str(argument) for argument in arguments], catch_exceptions=False
    )


@pytest.fixture
def coins(tmp_path):
    path = tmp_path / "coins.csv"
    path.write_text('fair,"bent, badly",n\n0.9,0.1,3\n0.1,0.9,1\n')
    return path


def test_fit_reports_the_rate_of_doctor_visits(examples):
    arguments = ("fit", examples / "randhie.csv.gz", "--columns", "mdvis", "--family", "poisson")
    visits = pd.read_csv(examples / "randhie.csv.gz")["mdvis"]
    assert f"{visits.mean():.6g}" in run(*arguments).stdout
    fit = json.loads(run(*arguments, "--json").stdout)
    assert_allclose(fit["params"]["rate"], visits.mean())
    assert_allclose(fit["stderr"]["rate"], (visits.mean() / len(visits)) ** 0.5)


def test_weights(coins):
    result = json.loads(run("weights", coins, "--sample-weight", "n", "--json").stdout)
    assert result["weights"] == pytest.approx({"fair": 0.8125, "bent, badly": 0.1875})
    assert result["gap"] <= 1e-8
    assert (
        "0.8125"
        in run("weights", coins, "-c", "fair", "-c", "bent, badly", "--weights", "n").stdout
    )


def test_no_convergence_exits_with_one(coins):
    result = run("weights", coins, "--weights", "n", "--max-iter", 0, "--json")
    assert result.exit_code == 1
    assert not json.loads(result.stdout)["success"]
    assert "max_iter" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "nothing.csv", "--family", "poisson"], "No file is named"),
        (["fit", "{}", "--family", "poison"], "Did you mean 'poisson'"),
        (["fit", "{}", "--family", "poisson"], "Column 'fair', row 1 of"),
        (["weights", "{}", "--columns", "fiar"], "Did you mean 'fair'"),
    ],
)
def test_bad_input_exits_with_two_and_one_message(arguments, message, coins):
    result = run(*(argument.format(coins) for argument in arguments))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
