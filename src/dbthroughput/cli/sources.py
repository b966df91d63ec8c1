"""The flags that say which database `inspect` and `convert` read."""

from typing import Any

import click

from dbthroughput.cli.options import given, workload_flags
from dbthroughput.datasets.jobs import Source
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.workload import Workload

SOURCE_OPTIONS = ("type", "lock", "option", "table")


def source_flags(*more: str) -> list[click.Parameter]:
    return [flag for flag in workload_flags() if flag.name in (*SOURCE_OPTIONS, *more)]


def find_source(path: str, options: dict[str, Any], verifying: bool) -> tuple[Source, Workload]:
    workload = make_workload(path, given(options))
    settings = {**workload.option, **({"lock": workload.lock} if workload.lock else {})}
    return Source.find(path, workload.type, settings, workload.table, verifying), workload
