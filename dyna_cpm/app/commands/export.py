"""`export`: a saved policy as an ONNX file, for use without this package."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dyna_cpm.app.commands.load_policy import load_policy
from dyna_cpm.app.jax_setup import command
from dyna_cpm.core.errors import UserError, printable, require
from dyna_cpm.core.storage import PathLike, check_absent, creating


@dataclass(frozen=True)
class Exported:
    file: Path
    inputs: list[str]
    outputs: list[str]
    actions: list[Any]
    """In the order of the probabilities."""

    def __str__(self) -> str:
        lines = [f"Wrote {self.file}"]
        for name in ("inputs", "outputs", "actions"):
            lines.append(f"{name:<8} {', '.join(map(str, getattr(self, name)))}")
        return "\n".join(map(printable, lines))


@command
def export(run: PathLike, *, out: PathLike, index: int = 0, best: bool = False) -> Exported:
    """Write a saved policy as an ONNX file, for use without this package.

    Args:
        run: The folder of a run of train or of improve.
        out: The file to write, such as policy.onnx.
        index: Which agent, in a run of train with several seeds or a sweep.
        best: Take the best checkpoint of a run with --evaluate-every, not the last.
    """
    require("onnx", "onnx", "export")
    if (path := Path(out).expanduser()).suffix.lower() != ".onnx":
        raise UserError(f"--out {out} must end in .onnx.")
    check_absent(path)
    policy = load_policy(run, index=index, best=best)

    from dyna_cpm.app.exporting.policies import from_agent, from_ensemble
    from dyna_cpm.app.policies.improved import ImprovedPolicy
    from dyna_cpm.app.policies.trained import TrainedPolicy

    if isinstance(policy, ImprovedPolicy):
        model = from_ensemble(policy.ensemble)
    elif isinstance(policy, TrainedPolicy):
        model = from_agent(policy.agent)
    else:
        raise UserError(f"{run} chooses options, which only load_policy can follow.")
    with creating(path) as partial:
        partial.write_bytes(model.SerializeToString())
    inputs, outputs = ([x.name for x in side] for side in (model.graph.input, model.graph.output))
    return Exported(path, inputs, outputs, policy.actions)
