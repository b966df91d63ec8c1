"""What to read and how. Each option is declared here once, for the library and every command."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace

from dbthroughput.measure import kinds
from dbthroughput.measure.kinds import Kind
from dbthroughput.system.shell import our_command, shell_command

MAX_INTERVALS = 1_000_000
MAX_WORKERS = MAX_THREADS = 256
MAX_RUNS = 1000
MAX_BATCH_SIZE = 1_000_000

DECODERS = ("auto", "datum", "tensors", "image", "npy")

SELECTING = ("table", "prefix", "limit", "shard")
PARALLEL = ("workers", "threads", "mpi")
PIPELINE = ("decode", "resize", "batch_size", "to", "scale", "round", "consumer")
RUN_LENGTH = ("interval", "report_interval", "repeat", "duration", "passes", "runs")
RUN_ALONE = ("profile", "profiler", "checksum", "mpi")
# Workloads that differ in nothing else measure the same thing.
INCIDENTAL = ("python", "seed", "warmup", *RUN_LENGTH)
# The options of backends that have flags of their own, and what a command takes for granted.
BACKEND_FLAGS = {"lock": "auto", "readahead": "on", "verify_checksums": "off"}

_WHAT, _WHICH, _READERS, _CACHE = "Database", "Records and order", "Readers", "Page cache"
_DECODING, _LENGTH, _CHECKS, _PROFILE = "Decoding", "How long", "Checks", "Profiling"


@dataclass(frozen=True)
class Option:
    kind: Kind
    group: str
    help: str


def _about(kind: Kind, group: str, help: str) -> dict[str, Option]:
    return {"option": Option(kind, group, help)}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Workload:
    path: str
    type: str | None = field(
        default=None,
        metadata=_about(kinds.TEXT, _WHAT, "The backend. Default: detected from the files."),
    )
    engine: str = field(
        default="auto",
        metadata=_about(
            kinds.choice("auto", "native", "python"),
            _WHAT,
            "native times the database; python, what a Python loader gets. "
            "Default: auto, which is native where possible.",
        ),
    )
    lock: str | None = field(
        default=None,
        metadata=_about(
            kinds.choice("auto", "on", "off"),
            _WHAT,
            "LMDB's reader lock. Default: auto, only when another process has it open.",
        ),
    )
    option: Mapping[str, str] = field(
        default_factory=dict,
        metadata=_about(kinds.ASSIGNMENTS, _WHAT, "An option of a plug-in backend; repeatable."),
    )
    python: str | None = field(
        default=None,
        metadata=_about(
            kinds.PROGRAM, _WHAT, "Run the workers on this Python, with its environment's packages."
        ),
    )
    table: tuple[str, ...] = field(
        default=(),
        metadata=_about(kinds.NAMES, _WHICH, "Read only this table; repeatable. Default: all."),
    )
    prefix: str | tuple[str, ...] | None = field(
        default=None,
        metadata=_about(
            kinds.KEY_TEXTS, _WHICH, "Of those, only keys that start with TEXT; repeatable."
        ),
    )
    limit: int | None = field(
        default=None,
        metadata=_about(kinds.count(), _WHICH, "Of those, only the first N."),
    )
    shard: tuple[int, int] | None = field(
        default=None,
        metadata=_about(kinds.SHARD, _WHICH, "Of those, every Nth from the Ith, counted from 0."),
    )
    order: str = field(
        default="sequential",
        metadata=_about(
            kinds.choice("sequential", "shuffle", "random", "zipf"),
            _WHICH,
            "shuffle reads each record once a pass; random and zipf draw. Default: sequential.",
        ),
    )
    seed: int = field(
        default=0,
        metadata=_about(
            kinds.count(2**64 - 1, smallest=0), _WHICH, "Decides the order. Default: 0."
        ),
    )
    read: str = field(
        default="records",
        metadata=_about(
            kinds.choice("records", "keys"), _WHICH, "Whole records (default), or keys only."
        ),
    )
    workers: int = field(
        default=1,
        metadata=_about(
            kinds.count(MAX_WORKERS), _READERS, "Processes that divide the records. Default: 1."
        ),
    )
    threads: int = field(
        default=1,
        metadata=_about(kinds.count(MAX_THREADS), _READERS, "Threads in each worker. Default: 1."),
    )
    shared_cursor: bool = field(
        default=False,
        metadata=_about(kinds.FLAG, _READERS, "A worker's threads share one cursor under a lock."),
    )
    mpi: bool = field(
        default=False,
        metadata=_about(kinds.FLAG, _READERS, "Divide the records among the ranks of mpiexec."),
    )
    cache: str = field(
        default="as-is",
        metadata=_about(
            kinds.choice("as-is", "warm", "cold"),
            _CACHE,
            "Load the database first, or evict it before each pass. Default: as-is.",
        ),
    )
    readahead: str | None = field(
        default=None,
        metadata=_about(
            kinds.choice("on", "off"),
            _CACHE,
            "The kernel's readahead, for LMDB, minidb and protodb. Default: on.",
        ),
    )
    decode: str | None = field(
        default=None,
        metadata=_about(
            kinds.function(*DECODERS),
            _DECODING,
            f"Make numpy arrays of each value: {', '.join(DECODERS)} or MODULE:FUNCTION.",
        ),
    )
    resize: tuple[int, int] | None = field(
        default=None, metadata=_about(kinds.SIZE, _DECODING, "Bring images to one size.")
    )
    batch_size: int | None = field(
        default=None,
        metadata=_about(
            kinds.count(MAX_BATCH_SIZE),
            _DECODING,
            "Stack N records. Default: 64 with --to or --consumer, otherwise none.",
        ),
    )
    to: str | None = field(
        default=None,
        metadata=_about(kinds.TARGET, _DECODING, "Convert the first tensor, such as to f32:nchw."),
    )
    scale: tuple[float, ...] | None = field(
        default=None,
        metadata=_about(
            kinds.FACTORS, _DECODING, "And multiply it: by 1/255, say, or one number a channel."
        ),
    )
    round: str = field(
        default="nearest",
        metadata=_about(
            kinds.choice("nearest", "down"), _DECODING, "For an integer --to. Default: nearest."
        ),
    )
    consumer: str | None = field(
        default=None,
        metadata=_about(
            kinds.function(), _DECODING, "Call MODULE:FUNCTION or FILE.py:FUNCTION with each batch."
        ),
    )
    interval: float | None = field(
        default=None,
        metadata=_about(kinds.duration(), _LENGTH, "The length of an interval. Default: 250ms."),
    )
    report_interval: int | None = field(
        default=None,
        metadata=_about(kinds.count(), _LENGTH, "Make each interval N items instead."),
    )
    repeat: int | None = field(
        default=None,
        metadata=_about(kinds.count(MAX_INTERVALS), _LENGTH, "End after N intervals. Default: 10."),
    )
    duration: float | None = field(
        default=None,
        metadata=_about(kinds.duration(), _LENGTH, "Or end after this much timed reading."),
    )
    passes: int | None = field(
        default=None,
        metadata=_about(kinds.count(), _LENGTH, "Or end after reading every record N times."),
    )
    warmup: float = field(
        default=0.0,
        metadata=_about(kinds.duration(0), _LENGTH, "Read untimed first. Default: none."),
    )
    runs: int = field(
        default=1,
        metadata=_about(
            kinds.count(MAX_RUNS),
            _LENGTH,
            "Measure N times, in fresh workers. Default: 1; in a sweep, 5.",
        ),
    )
    verify_checksums: bool = field(
        default=False,
        metadata=_about(kinds.FLAG, _CHECKS, "Have LevelDB check each block. Slower."),
    )
    checksum: bool = field(
        default=False,
        metadata=_about(kinds.FLAG, _CHECKS, "Turn all checks on, and report a CRC-32. Slower."),
    )
    latency: bool = field(
        default=False,
        metadata=_about(kinds.FLAG, _CHECKS, "Time each read, and report percentiles."),
    )
    profile: str | None = field(
        default=None,
        metadata=_about(
            kinds.PATH,
            _PROFILE,
            "Profile the timed loop, in the format of the ending: "
            ".html, .txt, .pstats, .speedscope.json or .svg.",
        ),
    )
    profiler: str | None = field(
        default=None,
        metadata=_about(
            kinds.choice("pyinstrument", "py-spy"),
            _PROFILE,
            "py-spy sees native code. Default: py-spy for .svg, otherwise pyinstrument.",
        ),
    )

    @property
    def has_pipeline(self) -> bool:
        """Whether anything is done with the records that are read."""
        return bool(self.decode or self.consumer)

    @property
    def lanes_per_worker(self) -> int:
        """Into how many parts a worker's share of the records is divided."""
        return 1 if self.shared_cursor else self.threads

    def without(self, names: Iterable[str]) -> "Workload":
        """With the named options at their defaults."""
        return replace(self, **{name: _DEFAULTS[name] for name in names})

    def with_backend_option(self, name: str, value: str) -> "Workload":
        """It goes into its flag, if it has one. `make_plan` settles what a command must say."""
        if name not in BACKEND_FLAGS:
            return replace(self, option={**self.option, name: value})
        option = {each: setting for each, setting in self.option.items() if each != name}
        if name == "verify_checksums":
            off = {} if value == "on" else {name: value}
            return replace(self, verify_checksums=not off, option=option | off)
        return replace(self, option=option, **{name: value})  # type: ignore[arg-type]

    def words(self, names: Iterable[str], always: bool = False) -> list[str]:
        """The named options as arguments; unless `always`, not those at their defaults."""
        values = {name: getattr(self, name) for name in names}
        return spell_options(
            {
                name: value
                for name, value in values.items()
                if always or value not in (_DEFAULTS[name], BACKEND_FLAGS.get(name))
            }
        )

    def flags(self, names: Iterable[str], always: bool = False) -> str:
        """`words`, as a shell takes them."""
        return shell_command(self.words(names, always))

    def command(self, ranks: int = 1) -> str:
        """The shell command that runs this workload."""
        launcher = f"mpiexec -n {ranks} " if self.mpi else ""
        return launcher + our_command("run", [self.path], self.words(OPTIONS))

    def name(self) -> str:
        """What is measured, in words that stay the same from one run to the next."""
        flags = self.flags(name for name in OPTIONS if name not in INCIDENTAL)
        return f"{self.path} {flags}".rstrip()


OPTIONS: dict[str, Option] = {
    each.name: each.metadata["option"] for each in fields(Workload) if each.metadata
}
_DEFAULTS = vars(Workload(path=""))


def are_different_files(workloads: Iterable[Workload]) -> bool:
    return len({os.path.realpath(workload.path) for workload in workloads}) > 1


def spell_options(values: Mapping[str, object]) -> list[str]:
    """The arguments that give these options these values."""
    words = []
    for name, value in values.items():
        kind = OPTIONS[name].kind
        if kind.metavar is None:
            words += [flag_of(name)] * bool(value)
        elif value is not None:
            words += [word for text in kind.spell(value) for word in (flag_of(name), text)]
    return words
