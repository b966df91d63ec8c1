"""Builds the compiled cursors and loops; everything else is in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCE = Path("src")
SINK_HEADER = SOURCE / "dbthroughput/backends/sink.h"

extensions = [
    Extension(
        ".".join(path.relative_to(SOURCE).with_suffix("").parts),
        [str(path)],
        include_dirs=[str(SINK_HEADER.parent)],
        depends=[str(SINK_HEADER)],
        # Some Pythons are built without optimisation, and pass that on.
        extra_compile_args=["-O3", "-fno-plt"],
        libraries=["m"],
    )
    for path in sorted(SOURCE.rglob("*.pyx"))
]

setup(
    options={"build_ext": {"parallel": True}},
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        include_path=[str(SOURCE)],
        # Without binding, methods are built-ins, which pyinstrument can see.
        compiler_directives={"language_level": 3, "binding": False, "auto_pickle": False},
    ),
)
