import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbthroughput import UsageError, units


@pytest.mark.parametrize(
    ("parse", "meanings"),
    [
        (units.parse_duration, {"250ms": 0.25, "2m": 120, "1.5 s": 1.5, "3": 3, "1h": 3600}),
        (
            units.parse_count,
            {"1M": 10**6, "2.5k": 2500, "1e6": 10**6, "1,000": 1000, "1_000": 1000},
        ),
        (units.parse_size, {"4KiB": 4096, "3kB": 3000, "1MB": 10**6, "100 B": 100, "2k": 2000}),
        (units.parse_size_range, {"5": (5, 5), "1k-4KiB": (1000, 4096), "1.5k..2k": (1500, 2000)}),
        (units.parse_share, {"none": 0, "0.5": 0.5, "75%": 0.75, "1": 1}),
    ],
)
def test_what_people_write(parse, meanings):
    assert {text: parse(text) for text in meanings} == meanings


@pytest.mark.parametrize(
    "text", ["", "-1", "1,5", "1,0000", "0,250", "inf", "nan", "1e999", "2 apples"]
)
@pytest.mark.parametrize("parse", [units.parse_duration, units.parse_count, units.parse_size_range])
def test_nonsense_and_ambiguity_are_refused(parse, text):
    with pytest.raises(UsageError):
        parse(text)


@given(st.floats(1e-6, 1e7))
def test_a_spelt_duration_reads_back_exactly(seconds):
    assert units.parse_duration(units.spell_duration(seconds)) == seconds


def test_formatting():
    assert [units.format_seconds(s) for s in (2.5, 0.25, 4e-5)] == ["2.5 s", "250 ms", "40 us"]
    assert [units.format_bytes(size) for size in (999, 1500, 2e9)] == ["999 B", "1.5 kB", "2 GB"]
    assert [units.format_rate(r) for r in (1234567.8, 0.25, 2e-5)] == [
        "1,234,568",
        "0.25",
        "0.00002",
    ]
