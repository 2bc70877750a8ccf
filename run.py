"""Run somatlas from a clone, with nothing installed but Python 3.11 or later.

    python run.py map examples/penguins.csv    any somatlas command
    python run.py test                         the tests; further arguments go to pytest
    python run.py lint                         ruff, mypy, import-linter and ESLint, which needs Node.js
    python run.py docs                         the manual as a site, in build/site; a broken link is an error
    python run.py bench                        the benchmarks; further arguments go to benchmarks/run.py
    python run.py gpu                          the GPU engine's tests and benchmark

The first run makes a virtual environment in .venv, installs what the task needs and compiles the kernels.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
SCRIPTS = HOME / ("Scripts" if os.name == "nt" else "bin")


def run_once(name, step, *arguments):
    """Take a step of the set-up, unless that was done for this pyproject.toml."""
    stamp, wanted = HOME / name, (ROOT / "pyproject.toml").read_bytes()
    if not stamp.is_file() or stamp.read_bytes() != wanted:
        step(*arguments)
        stamp.write_bytes(wanted)


def install(extra):
    print(f"Installing into {HOME} ...", file=sys.stderr)
    if not any(SCRIPTS.glob("pip*")):
        venv.create(HOME, with_pip=True, symlinks=os.name != "nt")
    project = f"{ROOT}[{extra}]" if extra else str(ROOT)
    # An older wheel serves better than a newer release that would have to be built, as Numba's on an Intel Mac.
    pip = [SCRIPTS / "python", "-m", "pip", "install", "-q", "--prefer-binary", "-e", project]
    # The build would install the dependencies a second time in order to compile.
    subprocess.run(pip, check=True, stdout=sys.stderr, env=os.environ | {"SOMATLAS_PRECOMPILE": "0"})


def precompile():
    print("Compiling the kernels, which takes about a minute ...", file=sys.stderr)
    subprocess.run([SCRIPTS / "python", "-m", "somatlas.precompile"], stdout=sys.stderr)


def main(task="--help", *rest):
    checks = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]
    checks += [["npm", "ci", "--silent", "--no-audit"], ["npx", "eslint", "--max-warnings", "0"]]
    site = ["sphinx-build", "--fail-on-warning", "--fresh-env", "--quiet", "--conf-dir", "docs", ".", "build/site"]
    extra, commands = {
        "test": ("test", [["pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile", *rest]]),
        "lint": ("lint", checks),
        "docs": ("docs", [site]),
        "gpu": ("test,gpu,bench", [["pytest", "tests/core/devices/gpu"], ["python", "benchmarks/run.py", "gpu"]]),
        "bench": ("bench", [["python", "benchmarks/run.py", *rest]]),
    }.get(task, (None, [["somatlas", task, *rest]]))
    run_once(f"installed-{extra or 'base'}", install, extra)
    if task not in ("lint", "docs") and os.environ.get("SOMATLAS_PRECOMPILE") != "0":
        run_once("precompiled", precompile)
    for program, *arguments in commands:
        path = shutil.which(program, path=SCRIPTS) or shutil.which(program) or sys.exit(f"{program} is not installed.")
        subprocess.run([path, *arguments], check=True, cwd=ROOT if extra else None)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("somatlas needs Python 3.11 or later.")
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
