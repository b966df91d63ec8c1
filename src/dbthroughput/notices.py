"""The catalogue of warnings, from which the reference is generated.

Here are the words for what a worker or an engine observes. `analysis/warnings.py` adds those that
are judged from results, each with its test.
"""

from collections.abc import Iterable

from msgspec import Struct

from dbthroughput.masking import printable

MEANINGS: dict[str, str] = {}  # by code


class Notice(Struct, frozen=True):
    """Says why a number may mislead, and what to do about it. The `code` is stable."""

    code: str
    message: str

    def format(self, **facts: object) -> "Notice":
        return Notice(self.code, self.message.format(**facts))

    def about(self, subject: str) -> "Notice":
        return Notice(self.code, f"{subject}: {self.message}")


def warning_lines(notices: Iterable[Notice]) -> str:
    return "".join(printable(f"warning [{each.code}]: {each.message}") + "\n" for each in notices)


def _entry(code: str, message: str, meaning: str = "") -> Notice:
    """Declares a notice. The first message under a code says what the code means."""
    MEANINGS.setdefault(code, meaning or message)
    return Notice(code, message)


# The state of the database.
READ_AS_IT_WAS = _entry(
    "in-use",
    "Another process has this database open. This reads it as it was at the start, and shares "
    "the storage with that process. Stop it for an undisturbed number.",
    "Another process has the database open.",
)
READ_UNDER_A_LOCK = _entry(
    "in-use",
    "Another process has this database open, so it is read under a reader's lock. While that "
    "lasts a writer cannot reuse pages and the file grows. Keep runs short.",
)
READ_WITHOUT_A_LOCK = _entry(
    "in-use",
    "Another process has this database open, and it is read without a lock. If that process "
    "writes, the run can fail or misread. {remedy}.",
)
SHORT_FILE = _entry(
    "short-file",
    "The file has {size:,} bytes, but its header counts {expected:,}. That can be harmless, or a "
    "broken copy. inspect --verify reads everything and will tell.",
)
LEAKED_PAGES = _entry(
    "leaked-pages", "{pages:,} pages are neither in use nor free. No table lacks a record for it."
)
TREE_IN_USE = _entry(
    "unverified",
    "The tree was not checked, since a writer could be changing it.",
    "An LMDB's tree could not be checked: it is in use without a lock, or has a custom key order.",
)
OWN_KEY_ORDER = _entry(
    "unverified", "Its keys have an order of their own, so misplaced records could go unseen."
)
MISSING_PARTS = _entry("missing-parts", "The database is incomplete: {signs}.")
TORN_LOG = _entry(
    "torn-log",
    "{file} ends inside a record, which is left out. After a writer's crash that is harmless; "
    "after a broken copy, the newest records are missing.",
)
MISSING_LOG = _entry(
    "missing-log",
    "{sign}, and with it any records that were not yet in a table. Copy all *.log files too.",
    "A log of a LevelDB or RocksDB is missing, and with it the records that were in no table yet.",
)
UNLISTED_TABLES = _entry(
    "unlisted-tables",
    "The MANIFEST does not list the newest table, {file}. After a crash that is harmless; after a "
    "broken copy, records are missing.",
)
DEFAULT_OPTIONS = _entry(
    "default-options",
    "Its OPTIONS file is missing or cannot be used, so it is read with RocksDB's defaults. Its own "
    "program may read faster or slower.",
)
DIRECT_READS = _entry(
    "direct-reads",
    "Its saved options have use_direct_reads, so its reads bypass the page cache, whatever --cache "
    "says.",
)

VALUES_IN_LEAVES = _entry(
    "values-in-leaves",
    "Most of its values are so small that they lie in the tree's own pages. Those come through the "
    "page cache, even with --direct.",
)

# Data that is left out.
SKIPPED_FILES = _entry(
    "skipped-files",
    "Files that are no part of it are left out: {names}. If one is a part, it is damaged; to read "
    "another kind, name it.",
)
SPECIAL_FILES = _entry(
    "special-files", "Pipes, sockets and devices are left out: {count:,}, such as {name}."
)
SKIPPED_MEMBERS = _entry(
    "skipped-members",
    "Members that belong to no sample are left out, such as {name}. A sample's members are files "
    "with names like KEY.FIELD.",
)
FILES_AS_SAMPLES = _entry(
    "files-as-samples",
    "Each file is read as one record, since no two of its arrays have the same length. For the "
    "rows of one array, give --option columns=NAME.",
    "Each HDF5 file or Zarr store was read as one record, since its arrays share no first axis.",
)
KEPT_AS_BYTES = _entry(
    "kept-as-bytes",
    "The copy has the columns key and value, and none for each field, since {reason}.",
    "convert could not make columns of the values' fields, and copied their bytes.",
)
SKIPPED_METADATA = _entry("skipped-metadata", "Bookkeeping records are left out: {names}.")
UNDECODED_FIELDS = _entry(
    "undecoded-fields",
    "We have no decoder for these fields, and leave them as bytes: {names}. {way_out}.",
    "--decode left some fields of a tar sample as bytes.",
)

# The measurement.
OUT_OF_BYTES = _entry(
    "out-of-bytes",
    "It ended early, so as not to fetch more from the store than is allowed. To allow more, give "
    "--max-bytes with a larger size (the default is 1GB).",
    "The bound on the bytes that are fetched from an object store ended the measurement early.",
)
FEW_BLOCKS = _entry(
    "few-blocks",
    "The records lie in {blocks}, so {effect}. convert --parts makes more.",
    "There are fewer row groups or compressed parts than readers, or only one to shuffle.",
)
LARGE_ROW_GROUPS = _entry(
    "large-row-groups",
    "Its row groups are large ({rows:,} rows, {size}), and fetching a row decodes all the rows "
    "before it in its group. --order blocks without --block-size reads each group once; or write "
    "the file with a smaller row_group_size.",
)
REOPENED_PARTS = _entry(
    "reopened-parts",
    "Only {kept:,} of the {parts:,} parts could stay open, under a limit of {limit:,} open files. "
    "Reopening the others was timed. To leave that out, {raising}make fewer parts with convert "
    "--parts.",
    "Not all parts could stay open, so opening the others was timed.",
)
VALUES_FETCHED = _entry("values-fetched", "--read keys still fetches the values: {reason}.")
NATIVE_UNAVAILABLE = _entry(
    "native-unavailable",
    "The native engine cannot run, as {obstacle}. This rate includes the binding's cost. Install "
    "the binding from its wheel to time the database alone.",
)
EMPTY_PROFILE = _entry(
    "empty-profile", "The run ended before the profiler took a sample. Let it run a second or more."
)
NOT_RELOADED = _entry(
    "cache-history",
    "It could not be evicted and loaded like the others, which alone can move a ratio by a sixth. "
    "Move it off tmpfs, or stop the other process that has it mapped.",
    "Different files were compared without being loaded into the cache in the same way.",
)

# A user's loader or consumer.
SAME_SAMPLES_IN_LOADERS = _entry(
    "same-samples",
    "Every loader reads all the data, and may find cached what another has fetched. Give the "
    "function the arguments rank and world_size, and divide the data by them.",
    "Several loaders, or the workers of one DataLoader, all read the same data.",
)
COUNTED_BATCHES = _entry(
    "counted-batches",
    "We could not tell how many samples a batch has, so an item here is a whole batch. The gains "
    "hold all the same. For a rate of samples, give --batch-size N.",
)
ASSUMED_BATCH_SIZE = _entry(
    "assumed-batch-size",
    "No field of a batch shows its size, so a short last batch counts as a full one. If passes are "
    "short, have the loader drop that batch.",
)
LOADER_HUNG = _entry("loader-hung", "The loader did not return, and was killed in {place}.")
RGB_ORDER = _entry(
    "rgb-order",
    "Encoded Datums reach the consumer as RGB, where Caffe gives BGR. For a model that Caffe "
    "trained, reverse the channels there.",
)

# A training script.
SAMPLER_FAILED = _entry(
    "sampler-failed",
    "Our sampler failed ({cause}), so lines and causes may be missing.",
    "The sampler inside a loader failed. The job, and the timing of it, went on.",
)
HOOK_FAILED = _entry(
    "hook-failed",
    "Our watching failed and stopped ({cause}). The job went on, and any figures end there.",
    "Our hook failed and turned itself off. The job went on.",
)
MISSED_BATCHES = _entry(
    "missed-batches",
    "Batches came faster than we could time them. All are counted, "
    "and the times are those of a part.",
)
SHARED_CORES = _entry(
    "shared-cores",
    "With its batches replayed, a step took only {share:.0%} as long. So loading slows the steps "
    "too, as where both need the same cores, and that does not count as waiting.",
    "Loading slows the job's steps, so a faster loader would gain more than the waiting.",
)
NO_BACKWARD_PASS = _entry(
    "no-backward-pass",
    "We saw no backward pass of PyTorch's, so the loop that we timed may come before training, as "
    "one that finds the mean does. watch shows all the loaders of a whole run.",
)
UNSETTLED = _entry(
    "unsettled",
    "After {batches:,} batches in {seconds}, the rate was still not settled. Stop other work "
    "on the machine, or give a longer --duration or --budget.",
    "A trial ended before its rate was settled.",
)
JOB_TOO_SHORT = _entry(
    "unsettled",
    "The job ended after {batches:,} batches in {seconds}, which is too short to know its rate "
    "well. Let it train for longer.",
)

# The files that a script has written under --job.
BOTH_KEPT = _entry(
    "both-kept",
    "Another process also wrote {file}, so that is left as it is, with whatever the job has added. "
    "The file from before is kept as {old}.",
    "Another process wrote a file that the job wrote too. Neither version was discarded.",
)
NEW_FILES_SHARED = _entry(
    "both-kept",
    "Another process also wrote to {count:,} of the job's new files and folders, such as {file}, "
    "so those were not removed.",
)
NOT_UNDONE = _entry(
    "not-undone",
    "The job changed {file} in place, and it was too large to copy first. Open it read-only if the "
    "job need not write it, or give the job a copy.",
    "The job changed a file, and we could not put it back.",
)
NOT_UNDONE_ELSEWHERE = _entry(
    "not-undone",
    "The job wrote {file} in a container of its own, where we cannot undo that. Run dbthroughput "
    "in there.",
)
UNDO_FAILED = _entry("not-undone", "We could not remove {file}, or put it back: {cause}.")
WRITES_REFUSED = _entry(
    "writes-refused",
    "A process of the job was refused its writes, since we may not read its memory to see which "
    "files it means. Set kernel.yama.ptrace_scope to 1 at most, or give --keep-writes.",
)
FILES_NOT_PUT_BACK = _entry(
    "files-not-put-back",
    "A --job command was killed before it could put the job's files back: {first}. {list} names "
    "them all. Move back what you need, and then delete that list.",
    "An earlier --job command was killed. The warning says where the old files are.",
)
