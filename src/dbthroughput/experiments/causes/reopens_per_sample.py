"""A loader opens the same HDF5, npz, LMDB, Zarr, zip or tar file again for each sample.

It is tried with the file opened once in each process.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from dbthroughput.analysis.fixes import Fix
from dbthroughput.analysis.source import Place, Replacement, Source, source_of
from dbthroughput.analysis.symptoms import Finding, Symptoms, largest
from dbthroughput.measure.survey import Opening

OPEN_ONCE = '''
    import functools
    import os


    @functools.lru_cache(maxsize=64)
    def _opened(pid, opener, *args, **options):
        return opener(*args, **options)


    def open_once(opener, *args, **options):
        """Each process opens its own, since a handle must not cross a fork."""
        return _opened(os.getpid(), opener, *args, **options)
'''
_LOAD_ALL = '''
    import numpy


    def load_all(*args, **options):
        """An open .npz file would read a whole array each time that it is asked for."""
        return dict(numpy.load(*args, **options))
'''
_IN_C = r"^(lmdb\.(open|Environment)|_?sqlite3\.connect)$"  # a trace sees no path given to these
_HANDLES = r"h5py\.(_hl\.files\.)?File|zipfile\.ZipFile|tarfile\.(TarFile|open)|zarr\.[\w.]*open\w*"
_HANDLES += r"|pyarrow\.[\w.]*ParquetFile"
_CONTENTS = r"numpy\.[\w.]*load|torch\.(serialization\.)?load|pandas\.[\w.]*read_\w+"
_OPENERS = rf"{_IN_C}|^({_HANDLES}|{_CONTENTS})(\.__init__|\.open)?$"
# What is done anew with each handle, or to be rid of it.
_AROUND = (
    r"\.(close|__exit__)$|NpzFile\.|TarFile\.getmember|^h5py\._hl\.group\.|^zarr\.core\.group\."
)


def find(symptoms: Symptoms) -> Finding | None:
    opening = largest(symptoms.under(_OPENERS), symptoms.place_of_span)
    if not opening:
        return None
    place = symptoms.place_of(opening)
    paths = _paths_opened_again(symptoms, place)
    if not (paths or any(re.search(_IN_C, x) for x in symptoms.calls(opening[0]))):
        return None
    name = Path(paths[0]).name if paths else "its database"
    on_the_line = (span for span in symptoms.spans if symptoms.place_of_span(span) == place)
    spans = list(dict.fromkeys([*on_the_line, *symptoms.under(_AROUND)]))
    what = f"opens {name} again for every {'sample' if symptoms.loader else 'batch'}"
    found = symptoms.finding(what, spans, _fix(symptoms, place, paths), place)
    return found._replace(helps_other_lines=True)


def _paths_opened_again(symptoms: Symptoms, place: Place) -> list[str]:
    """A file that holds only one sample is opened once in a pass, and that cannot be helped."""
    opened = Counter(
        (maker.rank, maker.pass_id, each.path)
        for maker, each in symptoms.survey.sightings
        if isinstance(each, Opening)
        and (each.file, each.line) == place
        and re.search(_OPENERS, each.function)
    )
    is_again = 4 * (opened.total() - len(opened)) >= opened.total()
    return list(dict.fromkeys(path for (*_, path), _ in opened.most_common())) if is_again else []


def _fix(symptoms: Symptoms, place: Place, paths: list[str]) -> Fix:
    source, sentence = source_of(place.file), f"Open it once in each {symptoms.maker}."
    calls = source.calls_at(place.line, symptoms.survey.names[place.file])
    call = next((call for call, name in calls.items() if re.search(_OPENERS, name)), None)
    if not call or _may_write(call):
        return Fix(sentence, lines=("# Keep the handle in an attribute, from the first use on.",))
    is_npz = any(path.endswith(".npz") for path in paths)
    opener = "load_all" if is_npz else source.text_of(call.func)
    text = f"open_once({', '.join([opener, *source.arguments_of(call)])})"
    helpers = [OPEN_ONCE, *[_LOAD_ALL] * is_npz]
    if isinstance(source.parent(call), ast.withitem):
        text = f"contextlib.nullcontext({text})"
        helpers.insert(0, "import contextlib")
    # Contents stay in memory, in each process.
    is_loaded = re.search(_CONTENTS, calls[call]) and "mmap" not in text
    size = sum(x.stat().st_size for x in map(Path, paths) if is_loaded and x.is_file())
    fits = 10 * size * max(1, symptoms.workers) < symptoms.free_memory or not size
    replacements = (source.replacing(call, text), *_without_closing(source, call))
    if re.match(r"h5py\.|zarr\.", calls[call]):
        replacements = (*replacements, *_finding_arrays_once(source, call))
    return Fix(sentence, replacements, (), tuple(helpers), trial="same batches" if fits else "none")


def _may_write(call: ast.Call) -> bool:
    """A file that is open for writing may be damaged if it is never closed."""
    modes = [*call.args[1:2], *(x.value for x in call.keywords if x.arg in ("mode", None))]
    return not all(
        isinstance(x, ast.Constant) and re.match(r"r(?!.*\+)", str(x.value)) for x in modes
    )


def _names_of(source: Source, call: ast.Call) -> set[str]:
    """Those that the handle gets."""
    statement, parent = source.statement_of(call), source.parent(call)
    if isinstance(parent, ast.withitem):
        return {ast.unparse(parent.optional_vars)} if parent.optional_vars else set()
    is_the_handle = isinstance(statement, ast.Assign) and not isinstance(
        parent, ast.Subscript | ast.Attribute
    )
    return set(map(ast.unparse, vars(statement)["targets"])) if is_the_handle else set()


def _finding_arrays_once(source: Source, call: ast.Call) -> Iterator[Replacement]:
    """To find an array by its name takes about as long as to open its file."""
    names = _names_of(source, call)
    for node in ast.walk(source.function_at(call.lineno) or call):
        match node:
            case ast.Subscript(handle, ast.Constant(str())) if (
                handle is call or ast.unparse(handle) in names
            ):
                yield source.before(handle, "open_once(")
                yield source.after_part(
                    handle, node, f".__getitem__, {source.text_of(node.slice)})"
                )


def _without_closing(source: Source, call: ast.Call) -> Iterator[Replacement]:
    closings = {f"{name}.close()" for name in _names_of(source, call)}
    for node in ast.walk(source.function_at(call.lineno) or call):
        if isinstance(node, ast.Expr) and ast.unparse(node) in closings:
            yield source.removing(node)
