"""The package as users get it, outside the checkout. Run by `make test-install`."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.docs.test_examples import examples
from tests.support import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

# Root ignores permissions, so it runs the read-only install as the user `nobody`.
ORDINARY_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def run(*command, **options):
    job = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout


def ordinary_python():
    """Return a Python that an ordinary user may run; one in root's home is not."""
    for python in (os.path.realpath(sys.executable), shutil.which("python3", path=os.defpath)):
        try:
            run(python, "-c", "import ensurepip, tomllib", cwd="/", **ORDINARY_USER)
        except PermissionError:
            continue
        return python
    pytest.fail("No Python here can be run by an ordinary user.")


class Install:
    """A fresh virtual environment, and a working folder with simulated sites."""

    def __init__(self, folder, requirement):
        self.venv, self.work = folder / "venv", folder / "work"
        run(ordinary_python(), "-m", "venv", self.venv)
        self.add(requirement)
        self.work.mkdir()
        self.work.chmod(0o777)
        self.run("distreg", "simulate", "--sites", 9, "--out", "sites")

    def add(self, requirement):
        run(self.venv / "bin" / "pip", "install", "--quiet", requirement)

    def run(self, *command, ranks=None, variables=(), **options):
        launcher = ["mpiexec", "-n", ranks] if ranks else []
        environment = {"PATH": f"{self.venv}/bin{os.pathsep}{os.defpath}", **dict(variables)}
        limit = ["timeout", "-k", 5, 400]
        return run(*limit, *launcher, *command, cwd=self.work, env=environment, **options)

    def fit(self, out, **options):
        """Fit the sites, check the estimates against the truth, and return them."""
        fit = ["distreg", "fit", "sites/site-*.csv", "--response", "y", "--out", out]
        self.run(*fit, **options)
        estimate = self.column(f"{out}/coefficients.csv", "estimate")
        np.testing.assert_allclose(estimate, self.column("sites/truth.csv", "truth"), atol=0.25)
        return estimate

    def column(self, file, name):
        with open(self.work / file, encoding="utf-8-sig") as table:
            return [float(row[name]) for row in csv.DictReader(table)]


@pytest.fixture(scope="module")
def folder():
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="distreg-install-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT)
    return next((folder / "dist").glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_runs_alone_and_then_with_the_extras(folder, wheel, source):
    # Older pips refuse a URL that has no host. The git URL installs the last commit.
    repository = ROOT.as_uri().replace("file://", "git+file://localhost")
    url = wheel.as_uri() if source == "wheel" else repository
    install = Install(folder / source, f"distreg @ {url}")
    # Hides any MPI that the machine itself has.
    no_mpi = {"MPI4PY_LIBMPI": str(install.venv / "lib")}
    assert "none found" in install.run("distreg", "doctor", variables=no_mpi)
    alone = install.fit("alone", variables=no_mpi)
    with pytest.raises(AssertionError, match="`plot` extra"):
        install.run("distreg", "report", "alone")
    (install.work / "a.xlsx").touch()
    with pytest.raises(AssertionError, match=r"Error: Cannot read a.xlsx.*`excel` extra"):
        install.run("distreg", "fit", "a.xlsx", "--response", "y")

    install.add(f"distreg[mpich,plot] @ {url}")
    assert "ranks        4\n" in install.run("distreg", "doctor", ranks=4)
    np.testing.assert_allclose(install.fit("spread", ranks=4), alone, atol=1e-6)
    install.run("distreg", "report", "spread", "--out", "report.html")
    assert "<svg" in (install.work / "report.html").read_text(encoding="utf-8")

    install.work = folder / source / "readme"
    install.work.mkdir()
    blocks = list(examples(ROOT / "README.md"))
    assert {language for language, _, _ in blocks} == {"sh", "python"}
    for language, code, _ in blocks:
        install.run(*(["bash", "-euo", "pipefail"] if language == "sh" else ["python"]), "-c", code)


@pytest.fixture(scope="module")
def read_only(folder, wheel):
    install = Install(folder / "read-only", f"distreg[mpich] @ {wheel.as_uri()}")
    run("chmod", "-R", "a-w", install.venv)
    return install


def test_read_only_install_with_a_cold_cache_on_9_ranks(read_only):
    home = read_only.work / "home"
    read_only.fit("cold", ranks=9, variables={"HOME": str(home)}, **ORDINARY_USER)
    assert list(home.rglob("*.nbc"))
    assert not list(read_only.venv.rglob("*.nbc"))


def test_read_only_install_with_no_writable_home(read_only):
    options = {"variables": {"HOME": str(read_only.venv)}, "ranks": 2, **ORDINARY_USER}
    assert "numba cache  none" in read_only.run("distreg", "doctor", **options)
    read_only.fit("uncached", **options)
