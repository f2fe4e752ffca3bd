"""Decisions as a Ray Data stage."""

import os
import pathlib
import warnings
from collections.abc import Sequence
from typing import Any, Unpack

import pyarrow as pa
import ray.data

from ratoon import DecisionEngine, InputError, Workflow
from ratoon._options import DEFAULT_MODEL, BulkOptions, Path, known, split_decision_options
from ratoon.ray._columns import AnswerColumns, ContextColumns, wanted_columns
from ratoon.ray._files import Reading, read
from ratoon.ray._layout import READ_CONTEXT, READ_ERROR
from ratoon.ray._placement import require_count, worker_options


def decide(
    data: ray.data.Dataset | Path,
    workflow: Workflow | Path | None = None,
    *,
    model: Path = DEFAULT_MODEL,
    column: str | Sequence[str] | None = None,
    truncate: bool = False,
    input_format: str = "auto",
    delimiter: str = "",
    input_encoding: str = "auto",
    actors: int = 1,
    num_cpus: int = 1,
    num_gpus: float = 0,
    batch_size: int = 128,
    **options: Unpack[BulkOptions],
) -> ray.data.Dataset:
    """Adds a workflow's answers to every row, and an `error` to each that cannot be read or answered.

    `data` is a Dataset, or the path of a CSV, TSV, JSON Lines or Parquet file or of a folder of them. Each of
    up to `actors` actors reserves `num_cpus` and `num_gpus`, loads one engine, and takes `batch_size` rows at
    a time. `options` are those of `DecisionEngine.from_pretrained`. Like any Dataset, the result is lazy.
    """
    require_count("actors", actors)
    require_count("batch_size", batch_size)
    settings = worker_options(known(options, BulkOptions) | {"model": model}, num_cpus, num_gpus)
    model = settings.pop("model")
    split_decision_options(settings)
    workflow = _questions(workflow, options.get("calibration"))

    reading = Reading(wanted_columns(column), input_format, delimiter, input_encoding)
    if isinstance(data, str | os.PathLike):
        data, inputs, contexts = read(pathlib.Path(data), reading)
    elif isinstance(data, ray.data.Dataset):
        reading.require_no_text("a Dataset")
        inputs = data.columns() or []
        if not inputs:
            return data  # Ray knows no columns of a Dataset without rows
        contexts = ContextColumns(reading.columns, inputs)
    else:
        raise TypeError(f"data: must be a ray.data.Dataset or a path, got {type(data).__name__}")
    answers = AnswerColumns(
        workflow,
        inputs,
        label_mass=bool(options.get("label_mass")),
        calibrated=options.get("calibration") is not None,
        truncate=bool(truncate),
    )

    # Ray hands out and retries whole blocks, and a block of short texts can be days of work.
    return data.repartition(target_num_rows_per_block=batch_size).map_batches(
        Decide,
        fn_constructor_args=(model, settings, workflow, bool(truncate), contexts, answers),
        batch_size=batch_size,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=actors),
        num_cpus=num_cpus,
        num_gpus=num_gpus,
    )


def _questions(workflow: Workflow | Path | None, calibration: Path | None) -> Workflow:
    if isinstance(workflow, Workflow):
        return workflow
    file = calibration if workflow is None else workflow
    if not isinstance(file, str | os.PathLike):
        raise TypeError(f"workflow: must be a Workflow or a path, got {type(file).__name__}")
    questions = Workflow.load(file)
    path = pathlib.Path(file)
    if calibration is None and path.is_file() and b'"ratoon-calibration"' in path.read_bytes():
        warnings.warn(f"{file} gives only its questions; pass it as calibration= to apply it", stacklevel=3)
    return questions


class Decide:
    def __init__(
        self,
        model: str,
        options: dict[str, Any],
        workflow: Workflow,
        truncate: bool,
        contexts: ContextColumns,
        answers: AnswerColumns,
    ) -> None:
        self._engine = DecisionEngine.from_pretrained(model, **options)
        self._workflow, self._truncate = workflow, truncate
        self._contexts, self._answers = contexts, answers

    def __call__(self, batch: pa.Table) -> pa.Table:
        needed = [name for name in batch.column_names if name in (READ_ERROR, *self._contexts.names)]
        results: dict[int, Any] = {}
        contexts: dict[int, str] = {}
        for index, row in enumerate(batch.select(needed).to_pylist()):
            if error := row.get(READ_ERROR):
                results[index] = {"error": error}
                continue
            try:
                contexts[index] = self._contexts.context(row)
            except InputError as refusal:
                results[index] = {"error": str(refusal)}
        answered = self._workflow.run_many(self._engine, list(contexts.values()), truncate=self._truncate)
        results.update(zip(contexts, answered, strict=True))
        if READ_ERROR in needed:
            batch = batch.drop_columns([READ_CONTEXT, READ_ERROR])
        return self._answers.append(batch, [results[index] for index in range(len(batch))])
