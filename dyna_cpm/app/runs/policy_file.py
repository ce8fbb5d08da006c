"""An ensemble to and from its run's folder: JSON and safetensors, and nothing that runs."""

import json
from dataclasses import asdict
from typing import Any, get_args

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from dyna_cpm.app.runs.run_folder import RunFolder, damaged
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.storage import FORMAT_VERSION, check_version, write_atomically, write_json
from dyna_cpm.ope.ensemble import Description, Ensemble
from dyna_cpm.ope.members import RowPolicy
from dyna_cpm.ope.overlap import Fingerprints
from dyna_cpm.ope.predictors import Predictor

RECORDS = RowPolicy, Fingerprints, *get_args(Predictor)
"""Their names and fields are part of the format."""
RECURRENT = "RecurrentPolicy"
FIRST_VERSION = 4


def save_ensemble(ensemble: Ensemble, run: RunFolder) -> None:
    """log.json comes last: a run that has it is whole."""
    arrays: dict[str, np.ndarray] = {}

    def describe(x: Any) -> Any:
        """As JSON, in which a string names an array."""
        if isinstance(x, RECORDS):
            return {"kind": type(x).__name__, "fields": describe(x._asdict())}
        if network := getattr(x, "network", None):
            shape = {"spec": asdict(network.spec), "settings": network.settings.model_dump()}
            fields = {x: getattr(network, x) for x in ("units", "greedy", "params", "prices")}
            return {"kind": RECURRENT, "fields": describe(fields), **shape}
        if isinstance(x, dict):
            return {"items": {key: describe(value) for key, value in x.items()}}
        if isinstance(x, list):
            return [describe(item) for item in x]
        if x is None or isinstance(x, float):
            return x
        arrays[name := str(len(arrays))] = np.array(x, order="C")
        return name

    layout = describe([ensemble.members, ensemble.usual, ensemble.fingerprints])
    metadata = {"format_version": str(FORMAT_VERSION), "layout": json.dumps(layout)}
    write_atomically(run.policy, safetensors.numpy.save(arrays, metadata))
    write_json(run.log_description, ensemble.description.model_dump())


def load_ensemble(run: RunFolder) -> Ensemble:
    path = run.log_description
    try:
        content = json.loads(path.read_bytes())
        check_version(path, content["format_version"])
        description = Description.model_validate(content)
        if int(content["format_version"]) < FIRST_VERSION:
            from dyna_cpm.app.runs.migration import from_cells

            path = run.guard
            return from_cells(run, description, content["exact"])
        with safetensors.safe_open(path := run.policy, "numpy") as file:
            check_version(path, file.metadata()["format_version"])
            return Ensemble(description, *_build(json.loads(file.metadata()["layout"]), file))
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, OSError, safetensors.SafetensorError) as error:
        raise damaged(path, error) from None


def _build(x: Any, file: Any) -> Any:
    if isinstance(x, str):
        return file.get_tensor(x)
    if isinstance(x, list):
        return [_build(item, file) for item in x]
    if not isinstance(x, dict):
        return x
    if "items" in x:
        return {key: _build(value, file) for key, value in x["items"].items()}
    fields = _build(x["fields"], file)
    if x["kind"] != RECURRENT:
        return {kind.__name__: kind for kind in RECORDS}[x["kind"]](**fields)
    import jax

    from dyna_cpm.ope.neural.recurrent_policy import RecurrentPolicy
    from dyna_cpm.ope.recurrent_member import RecurrentMember

    spec = TypeAdapter(EnvSpec).validate_python(x["spec"])
    settings = NetworkSettings.model_validate(x["settings"])
    return RecurrentMember(RecurrentPolicy(spec, settings, **jax.device_put(fields)))
