import ast
import subprocess
import sys
from pathlib import Path

import dyna_cpm

PACKAGE = Path(dyna_cpm.__file__).parent
# A module may import from its own part and from those listed before it.
ORDER = ["core", "envs", "backdoors", "search", "agent", "tabular", "rollout", "data", "reporting"]
ORDER += ["ope", "app", "library", "__init__", "__main__"]


def imports():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).with_suffix("").parts[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield part, node.module
            elif isinstance(node, ast.Import):
                yield from ((part, alias.name) for alias in node.names)


def test_imports_run_one_way():
    for part, module in imports():
        if module.startswith("dyna_cpm."):
            assert ORDER.index(module.split(".")[1]) <= ORDER.index(part), (part, module)


def test_only_networks_import_haiku():
    assert {part for part, module in imports() if module.startswith("haiku")} == {"agent", "ope"}


def test_only_the_app_changes_jaxs_settings():
    setters = [path for path in PACKAGE.rglob("*.py") if "config.update(" in path.read_text()]
    assert setters == [PACKAGE / "app" / "jax_setup.py"]


def test_refusals_and_analysis_do_not_wait_for_jax():
    program = """
import sys
from dyna_cpm.app.cli import main
assert main(["train", "fuzzy-bear", "--behavior", "nobody"]) == 2
assert main(["train", "minatar:breakout", "--steps", "0"]) == 2
assert main(["study", "off-policy", "--seeds", "0"]) == 2
assert main(["analyze", "fuzzy-bear"]) == 0
assert "jax" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
