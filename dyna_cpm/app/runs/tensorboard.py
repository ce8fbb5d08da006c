"""A run's metrics as TensorBoard events, with one folder for each seed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tensorboardX import SummaryWriter

from dyna_cpm.app.runs.run_folder import RunFolder


@contextmanager
def mirror(run: RunFolder, labels: list[str]) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Rewrites the events from metrics.jsonl, and gives a function that adds a further record."""
    for events in run.tensorboard.glob("*seed-*/events.out.tfevents.*"):
        events.unlink()
    with ExitStack() as stack:
        writers = [
            stack.enter_context(SummaryWriter(str(run.tensorboard / label), flush_secs=10))
            for label in labels
        ]

        def add(record: dict[str, Any]) -> None:
            for name in record.keys() - {"updates", "env_steps"}:
                for writer, value, step in zip(
                    writers, record[name], record["env_steps"], strict=True
                ):
                    if value is not None:
                        writer.add_scalar(name, value, step)

        for record in run.read_metrics():
            add(record)
        yield add
