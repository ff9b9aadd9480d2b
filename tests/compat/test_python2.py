from pathlib import Path

import pytest

LANGUAGE = Path(__file__).parent / "reference" / "python2" / "language.py"
RUNNER = ("-m", "framework.compat")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_python2_keeps_its_meaning(python):
    count = LANGUAGE.read_text(encoding="utf-8").count("\ndef case_")
    assert python(*RUNNER, "--python2", LANGUAGE).strip() == f"{count} passed, 0 failed"


def test_old_packages_on_the_path_are_translated_and_modern_ones_are_not(python, tmp_path):
    half = "HALF = 7 / 2\n"
    files = {
        "tool/__init__.py": "",
        "tool/__main__.py": "import sys\nsys.path.append('site')\nimport old.sizes, modern.sizes, declared\n"
        "print old.sizes.HALF, modern.sizes.HALF, declared.HALF, sys.argv[1:],",
        "site/old/__init__.py": "exec 'pass'\n",
        "site/old/sizes.py": half,
        "site/modern/__init__.py": "name = f'{__name__}'\n",
        "site/modern/sizes.py": half,
        "site/declared.py": half,
        "site/declared-1.dist-info/METADATA": "Name: declared\nVersion: 1\nRequires-Python: >=3.8\n",
        "site/declared-1.dist-info/RECORD": "declared.py,,\n",
    }
    write(tmp_path, files)
    assert python(*RUNNER, "--python2", "-m", "tool", "-v") == "3 3.5 3.5 ['-v']\n"
    assert all((tmp_path / name).read_text() == text for name, text in files.items())
    assert not list((tmp_path / "site" / "old").rglob("*.pyc"))


@pytest.mark.parametrize("source", ["import old", "{}.iteritems()"])
def test_without_the_flag_the_error_names_it(python, tmp_path, source):
    write(tmp_path, {"main.py": source, "old.py": "print 'hello'\n"})
    assert "--python2" in python(*RUNNER, "main.py", status=1)


def test_a_set_has_one_order_an_array_is_not_none_and_a_bound_may_be_a_float(python, monkeypatch):
    """The last two as before NumPy 1.12, which `language.py` is too new to show."""
    monkeypatch.delenv("PYTHONHASHSEED")
    order = "print(''.join(set('abcdefghijklmnop')))"
    compared = "import numpy; x = numpy.ones(2); print x == None, x != None, None == None, 0 == None"
    sliced = "x = numpy.arange(5); x[0.7 * 5:] *= 2; print x[round(1.2):], x[None, :2.9]"
    expected = python("-c", order, PYTHONHASHSEED="0") + "False True True False\n[1 2 6 8] [[0 1]]\n"
    assert python(*RUNNER, "--python2", "-c", f"{order}; {compared}; {sliced}") == expected


def test_a_syntax_error_shows_its_line(python, tmp_path):
    write(tmp_path, {"main.py": "print 'a'\nif x = 1: pass\n"})
    error = python(*RUNNER, "--python2", "main.py", status=1)
    assert 'main.py", line 2' in error and "if x = 1: pass" in error


def test_shared_variables_that_the_real_theano_pickled_are_loaded(python):
    script = """
        import cPickle, sys, numpy, pytest, theano
        class LogisticRegression(object): pass
        params, model = [cPickle.load(open(sys.argv[1] + name)) for name in "/shared-variables.pkl", "/whole-model.pkl"]
        assert (8 * params["b"]).eval().tolist() == [0, 1, 2] and params["W"].dtype == "float32"
        assert model.params[0] is model.W and (model.W.get_value() == numpy.arange(12).reshape(4, 3) / 8.0).all()
        graph = [value for value in vars(model).values() if "real Theano" in repr(value)]
        pytest.raises(AttributeError, getattr, graph[0], "eval").match("build it again")
    """
    python(*RUNNER, "--python2", "-c", script, Path(__file__).parents[1] / "weights/old-pickles")
