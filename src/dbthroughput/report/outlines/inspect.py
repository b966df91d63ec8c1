"""The outline of an inspection."""

from dbthroughput.datasets.inspection import Inspection, Sizes
from dbthroughput.report.blocks import Bar, Bars, Block, Facts, Grid, Outline, Verbatim
from dbthroughput.units import format_bytes, format_rate

_SAMPLES = {"spread": "a sample of {:,} from all over it", "first": "only the first {:,}"}


def outline(found: Inspection) -> Outline:
    blocks: list[Block] = [Facts(_facts(found))]
    if [table.name for table in found.tables] != [""]:
        rows = [[Verbatim(each.name or "''"), _count(each.records)] for each in found.tables]
        blocks.append(Grid("Tables", ["table", "records"], "<>", rows))
    if found.key_sizes and found.value_sizes:
        prefixes = [[Verbatim(name), *_share(n, found)] for name, n in found.key_prefixes.items()]
        blocks += [
            Grid("Values", ["value", "records", "share", "shape"], "<>><", _kinds(found)),
            Grid("Key prefixes", ["key prefix", "records", "share"], "<>>", prefixes),
            *_histogram("Key sizes", found.key_sizes),
            *_histogram("Value sizes", found.value_sizes),
        ]
    if levels := [[str(x.level), f"{x.tables:,}", format_bytes(x.bytes)] for x in found.levels]:
        blocks.append(Grid("Levels", ["level", "tables", "size"], ">>>", levels))
    version = f" {found.format_version}" if found.format_version else ""
    return Outline(
        title="Inspection",
        subject=Verbatim(found.path),
        headline=f"{found.path}: {found.type}{version}, {_records(found)}",
        tone="good" if found.verified else "plain",
        blocks=blocks,
        machine="",
        warnings=found.warnings,
        command=found.command,
    )


def _records(found: Inspection) -> str:
    if found.records is not None:
        return f"{found.records:,} records"
    if found.estimated_records is None:
        return "too many records to count quickly"
    return f"about {float(f'{found.estimated_records:.2g}'):,.0f} records"


def _facts(found: Inspection) -> dict[str, str]:
    examined = "every record, and no damage was found" if found.verified else "every record"
    if found.sample:
        examined = f"{_SAMPLES[found.sample].format(found.examined_records)}; --verify reads all"
    facts = {"Examined": examined, "On disk": format_bytes(found.allocated_bytes)}
    if found.size_bytes > 1.1 * found.allocated_bytes:
        facts["On disk"] += f", in files with a length of {format_bytes(found.size_bytes)}"
    if found.payload_bytes:
        facts["Payload"] = (
            f"{'about ' if found.sampled else ''}{format_bytes(found.payload_bytes)} of keys and "
            f"values; the disk holds {format_rate(found.allocated_bytes / found.payload_bytes)} "
            "times that"
        )
    cached = found.cached_fraction
    facts["Cached"] = "unknown" if cached is None else f"{cached:.0%}"
    for label, sizes in [("Keys", found.key_sizes), ("Values", found.value_sizes)]:
        if sizes:
            mean = f", mean {format_bytes(sizes.mean)}" if sizes.min != sizes.max else ""
            facts[label] = _span(sizes.min, sizes.max) + mean
    if found.scatter is not None:
        facts["Scatter"] = f"{found.scatter:.0%} of the steps in key order jump on disk"
    return facts


def _kinds(found: Inspection) -> list[list[str]]:
    rows = []
    for kind, count in found.value_kinds.items():
        shapes = [(each.count, each.shape) for each in found.shapes if each.kind == kind]
        rows += [[kind, *_share(n, found), Verbatim(shape)] for n, shape in shapes or [(count, "")]]
    return rows


def _histogram(caption: str, sizes: Sizes) -> list[Bars]:
    bars = [Bar(_span(x.smallest, x.largest), x.count, f"{x.count:,}") for x in sizes.histogram]
    return [Bars(caption, bars)] if len(bars) > 1 else []


def _span(smallest: int, largest: int) -> str:
    return f"{smallest:,} B" if smallest == largest else f"{smallest:,} to {largest:,} B"


def _share(count: int, found: Inspection) -> list[str]:
    return [f"{count:,}", f"{count / max(found.examined_records, 1):.0%}"]


def _count(records: int | None) -> str:
    return "unknown" if records is None else f"{records:,}"
