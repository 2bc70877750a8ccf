"""The build step that compiles the kernels into the package. SOMATLAS_PRECOMPILE=0 leaves it out."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrecompileHook(BuildHookInterface):
    is_wanted = os.environ.get("SOMATLAS_PRECOMPILE") != "0"

    def dependencies(self):
        return self.metadata.core.dependencies if self.is_wanted else []

    def initialize(self, version, build_data):
        if not self.is_wanted:
            return
        if version == "editable":
            self._precompile(Path(self.root, "src"))
            return
        self._copy = tempfile.TemporaryDirectory()  # the source tree may be read-only, or in use
        sources = Path(self._copy.name, "src")
        shutil.copytree(Path(self.root, "src"), sources, ignore=shutil.ignore_patterns("_precompiled"))
        (sources / "somatlas").chmod(0o755)
        if self._precompile(sources, "--portable"):
            build_data["force_include"][str(sources / "somatlas" / "_precompiled")] = "somatlas/_precompiled"
            build_data.update(pure_python=False, infer_tag=True)

    def _precompile(self, sources, *options):
        """Return whether it worked. If not, the package still does: it compiles each kernel on first use."""
        path = os.pathsep.join(filter(None, [str(sources), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-m", "somatlas.precompile", *options]
        if failed := subprocess.run(command, env=os.environ | {"PYTHONPATH": path}).returncode:
            self.app.display_warning("The kernels were not precompiled. Each will be compiled on first use.")
        return not failed
