"""Chooses the dataset in a folder that holds more than one kind of database."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.numbering import family_of, is_one_of_many
from dbthroughput.backends.registry import Registration
from dbthroughput.system.shell import shell_command
from dbthroughput.units import some_of

_MOST_FAMILIES_TO_OPEN = 200


class _Candidate(NamedTuple):
    """Parts of one type, whose records are alike."""

    backend: Registration
    families: dict[str, list[Path]]  # by a glob for their names

    @property
    def parts(self) -> list[Path]:
        return [part for family in self.families.values() for part in family]

    @property
    def could_accompany(self) -> bool:
        """Whether it may be the archive that the data came in, or a table about the data."""
        is_lone = len(self.parts) == 1 and not is_one_of_many(self.parts[0].name)
        return is_lone and bool(self.backend.load().companion_rank)


def choose_parts(
    found: Mapping[Path, Registration],
    root: Path,
    named: Registration | None,
    meant: Collection[Path],
) -> tuple[Registration, list[Path]]:
    """`named` is the user's type, and `meant` are the paths that the user's pattern matched."""
    candidates = _candidates(_without_companions(found, named), root, meant)
    main = [each for each in candidates if not each.could_accompany]
    if len(candidates) == 1 or len(main) == 1:
        chosen = (main or candidates)[0]
        return chosen.backend, chosen.parts
    choices = [f"{_name_of(each, root)} ({each.backend.name})" for each in main or candidates]
    raise Fault(f"it holds {len(choices):,} different datasets; give one of {some_of(choices)}")


def _without_companions(
    found: Mapping[Path, Registration], named: Registration | None
) -> Mapping[Path, Registration]:
    """img2dataset writes 00000.parquet about each 00000.tar."""
    ranks = {kind: kind.load().companion_rank for kind in set(found.values())}
    if len(ranks) == 1:
        return found
    if named in ranks:
        return {path: kind for path, kind in found.items() if kind == named or not ranks[kind]}
    lowest: dict[Path, int] = {}
    for path, kind in found.items():
        lowest[_stem(path)] = min(ranks[kind], lowest.get(_stem(path), ranks[kind]))
    return {path: kind for path, kind in found.items() if ranks[kind] == lowest[_stem(path)]}


def _stem(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(".gz").rpartition(".")[0] or path.name)


def _candidates(
    found: Mapping[Path, Registration], root: Path, meant: Collection[Path]
) -> list[_Candidate]:
    families: dict[tuple[Registration, str], list[Path]] = {}
    for path, kind in found.items():
        families.setdefault((kind, family_of(os.path.relpath(path, root))), []).append(path)
    candidates: list[_Candidate] = []
    for index, ((kind, glob), parts) in enumerate(families.items()):
        is_meant = parts[0] in meant or index > _MOST_FAMILIES_TO_OPEN
        for other in (each for each in candidates if each.backend == kind):
            if is_meant or kind.load().are_alike(other.parts[0], parts[0]):
                other.families[glob] = parts
                break
        else:
            candidates.append(_Candidate(kind, {glob: parts}))
    return candidates


def _name_of(candidate: _Candidate, root: Path) -> str:
    names = [
        x if parts[1:] else os.path.relpath(parts[0], root)
        for x, parts in candidate.families.items()
    ]
    return shell_command([str(root / (f"{{{','.join(names)}}}" if names[1:] else names[0]))])
