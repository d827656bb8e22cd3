"""What a formula may say, and that none of it is run as code."""

import builtins
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import distreg
from distreg import InputError
from distreg.data.formula import Expansion, Formula, expansion
from distreg.data.labels import tidy
from distreg.data.matching import Matcher
from tests.formula.trial import TRIAL, fit_least_squares, set_up, stack_columns

SMALL_TRIAL = TRIAL[::15]
FRAGMENTS = [
    *("age", "dose", "arm", "cost", "visits", "`age`", "`a b`", "yield", ".", "0", "1", "2", "1e9"),
    *("log(", "I(", "C(", "bs(", "ns(", "poly(", "scale(", "offset(", "np.", "open(", "__class__"),
    *("df=3", "knots=[1]", "lambda", " in ", "%in%", "'low'", "**", "==", "_0_", "\\", "\n", "\0"),
    *"+-*/:^|~(){}[]`'\"%,<=;#@ ",
]


def combine_expressions(operands):
    templates = ["{} + {}", "{} - {}", "{}:{}", "{} * {}", "{} / {}", "({})^{}", "({} + {})"]
    templates += ["log({}){:.0}", "I({} > {})", "bs({}, df={})", "scale({}){:.0}", "{} | {}"]
    return st.builds(str.format, st.sampled_from(templates), operands, operands)


ATOMS = st.sampled_from(["age", "dose", "arm", "visits", "C(visits)", ".", "0", "1", "3"])
RIGHT_SIDES = st.one_of(
    st.lists(st.sampled_from(FRAGMENTS), max_size=9).map("".join),
    st.recursive(ATOMS, combine_expressions, max_leaves=6),
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["cost", "cost", "log(cost)", "cost - age", "", "`"]), RIGHT_SIDES)
def test_any_text_gives_columns_or_an_input_error(left, right):
    try:
        job = set_up(f"{left} ~ {right}", SMALL_TRIAL)
    except InputError:
        return
    assert stack_columns(job).shape == (len(SMALL_TRIAL), len(set(job.columns["X"])))
    restored = Expansion.restore(json.loads(json.dumps(job.formula.record())))
    assert restored.groups == job.formula.groups


NAMES = st.one_of(
    st.sampled_from(["1", "0", "log(x)", "yield", "CD4+", ".", "a:b", "µg", "m²", "_0_", "'", "|"]),
    st.text(st.characters(exclude_characters="`", exclude_categories=["Cs"]), max_size=6),
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(NAMES.map(tidy).filter(lambda name: name.casefold() not in ("", "x", "y")))
def test_a_quoted_name_is_kept_apart_from_all_else(name):
    x, values = SMALL_TRIAL.age, SMALL_TRIAL.dose
    table = pd.DataFrame({"y": SMALL_TRIAL.cost, "x": x, name: values})
    job = set_up(f"y ~ `{name}` + log(x) + I(x - 2 * `{name}`) + x:`{name}`", table, None)
    expected = np.column_stack([values, np.log(x), x - 2 * values, x * values])
    assert_allclose(stack_columns(job), expected)
    assert len(set(job.columns["X"])) == 4
    assert all(name in job.columns["X"][index] for index in (0, 2, 3))


def test_names_that_would_coincide_keep_their_backticks():
    table = TRIAL.assign(**{"log(age)": TRIAL.dose, "yield": TRIAL.visits, "1": TRIAL.age})
    fit = fit_least_squares("cost ~ `log(age)` + log(age) + sqrt(yield) + `1`", table)
    assert fit.terms == ["intercept", "`log(age)`", "log(age)", "sqrt(yield)", "1"]
    job = set_up("cost ~ center(`log(age)`) + center(log(age))", table)
    assert_allclose(stack_columns(job).mean(axis=0), 0, atol=1e-12)


def test_expressions():
    table = TRIAL.rename(columns={"age": "Age.Years", "dose": "a^b ~ c"})
    formula = (
        "cost ~ I(-age.years^(1 + 1) / 2) + maximum(`a^b ~ c`, 1) + {cost >= 100} + scale(cost)"
    )
    age, cost = TRIAL.age, TRIAL.cost
    expected = [-(age**2) / 2, TRIAL.dose.clip(1), cost >= 100, (cost - cost.mean()) / cost.std()]
    assert_allclose(stack_columns(set_up(formula, table)), np.column_stack(expected))


def test_rows_that_are_too_many_to_cache_give_the_same_columns(monkeypatch):
    formula = "cost ~ bs(age, df=5) * arm"
    expected = stack_columns(set_up(formula))
    monkeypatch.setattr(expansion, "CACHED_ENTRIES", 0)
    monkeypatch.setattr(expansion, "BATCH_ENTRIES", 500)
    job = set_up(formula)
    assert len(list(job.rows.blocks())) > 9
    assert np.array_equal(stack_columns(job), expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("cost ~ tan(age)", "unknown function 'tan'. It may use C, I, abs"),
        ("cost ~ open('ran', 'w')", "unknown function 'open'"),
        ("cost ~ I([open('ran', 'w') for age in (1,)])", "Cannot read the formula"),
        ("cost ~ I(age[0])", "may hold only columns"),
        ("cost ~ I((age).__class__)", "Cannot read the formula"),
        ("cost ~ bs(age, df=open('ran', 'w'))", "must be plain numbers"),
        ("cost ~ I(arm == 'low')", "may hold only columns"),
        ("cost ~ I(age * 9**9**9**9)", "no finite value"),
        ("cost ~ log(age, 2)", "takes 1 argument"),
        ("cost ~ log(arm)", "needs numbers, but 'arm' holds labels"),
        ("arm ~ age", "needs numbers, but 'arm' holds labels"),
        ("cost ~ log(visits - 1)", r"site 'a', row \d gives no finite value of log\(visits - 1\)"),
        ("cost ~ I(log(age - 50) > 0)", "no finite value"),
        ("cost ~ agee", "no column 'agee'. Is it 'age'"),
        ("cost ~ . - agee", "no column 'agee'. Is it 'age'"),
        ("cost ~ age +", "Cannot read the formula"),
        ("cost ~ (age", "Cannot read the formula"),
        ("~ age", "one response"),
        ("cost ~ age |", "columns after it"),
        ("cost ~ 1", "no predictor"),
        ("cost ~ age | log(dose)", "takes columns"),
        ("cost ~ age + offset(dose)", "takes no offset"),
        ("cost ~ age:offset(dose)", "part of an interaction"),
        ("cost ~ bs(age)", "either df or knots"),
        ("cost ~ bs(age, df=2)", "at least 3"),
        ("cost ~ bs(age, df=1000000)", "the limit is 50"),
        ("cost ~ bs(age, df=4, intercept=True)", "and nothing else"),
        ("cost ~ log(bs(age, df=4))", "cannot stand inside"),
        ("cost ~ bs(age * 0, df=4)", "too few that differ"),
        ("cost ~ scale(center(age))", "cannot stand in each other"),
        ("cost ~ age + age^2", r"crosses age with itself.*I\(x\^2\)"),
        ("cost ~ age + age * age", "crosses age with itself"),
        ("cost ~ log(age):log(age)", r"crosses log\(age\) with itself"),
        ("cost ~ age^0.5", "positive integer"),
        ("cost ~ age / 100", r"the number 100 beside /.*I\(x / 100\)"),
        ("cost ~ (age - 1):dose", "removes the intercept"),
        ("cost ~ age - dose", r"removes dose, which is not.*I\(a - b\)"),
        ("cost ~ cost + age", "on both sides"),
        ("log(cost) ~ age:log(`cost`)", "on both sides"),
        ("cost ~ age + (1 | arm)", "absorb=.*cluster="),
        ("cost ~ C(arm, Treatment('low'))", "use reference="),
        ("cost ~ (age - age) / dose", "operand of / has no terms"),
        ("cost ~ age ^ (dose - dose)", r"operand of \^ has no terms"),
        pytest.param(f"cost ~ I({'-' * 400}age)", "nests more|Cannot read", id="deep"),
    ],
)
def test_refusals(formula, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        set_up(formula)
    assert not Path("ran").exists()


@pytest.mark.parametrize(("separator", "power"), [("*", 1), ("+", 30), ("+", 10**9)])
def test_a_product_of_30_variables_is_refused_before_it_is_expanded(separator, power):
    product = separator.join(f"v{index}" for index in range(30))
    with pytest.raises(InputError, match="over 20,000 terms"):
        Formula.parse(f"y ~ ({product})^{power}")


def test_eval_sees_only_generated_names(monkeypatch):
    names, original_eval = set(), builtins.eval

    def record_eval(code, *namespaces):
        assert not any(isinstance(x, int | float) for x in code.co_consts)
        names.update(code.co_names)
        return original_eval(code, *namespaces)

    formula = "log(cost) ~ I(age^2 > 9):arm + ns(scale(dose), df=2)"
    set_up(formula)  # so that all imports are done
    monkeypatch.setattr(builtins, "eval", record_eval)
    set_up(formula)
    assert names and all(re.fullmatch(r"[fx]\d+", name) for name in names)


@pytest.mark.parametrize("field", ["terms", "offsets"])
def test_a_saved_formula_runs_no_code(field, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit_least_squares("cost ~ log(dose)").save("r")
    saved = json.loads(Path("r/result.json").read_text())
    code = "__import__('pathlib').Path('ran').touch()"
    saved["formula"][field] = [[code] if field == "terms" else code]
    del saved["checksum"]
    Path("r/result.json").write_text(json.dumps(saved | {"format_version": 1}))
    with pytest.raises(InputError, match="unknown function"):
        distreg.load("r").predict(TRIAL)
    assert not Path("ran").exists()


def test_a_format_2_record_with_a_quoted_name_and_a_distant_knot_keeps_its_columns():
    scaled, spline = "scale(`age (y)`)", "bs(x, df=2, degree=1)"
    record = {
        "text": f"y ~ {scaled} + {spline}",
        "response": "`y`",
        "terms": [[scaled], [spline]],
        "offsets": [],
        "intercept": True,
        "absorbed": [],
        "site_effects": False,
        "levels": {},
        "constants": {"mean and deviation of age (y)": [50.0, 10.0], spline: [-3e38, 0.0, 2.0]},
    }
    rows = Matcher.of([], {}, [], record).match({"age (y)": [70.0], "x": [0.5]})
    assert next(rows.blocks())["X"].tolist() == [[2.0, 0.75, 0.25]]
