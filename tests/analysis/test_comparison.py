import re

import pytest
from msgspec.structs import replace

from dbthroughput.analysis.comparison import Terms, judge
from dbthroughput.analysis.ranking import Case, rank
from dbthroughput.analysis.warnings import merged_warnings
from dbthroughput.notices import Notice
from support.commands import all_warning_codes
from support.results import around, result_of, run_at


def judged(baseline, candidate, method="alternating", **terms):
    return judge(result_of(baseline), result_of(candidate), method, Terms(**terms), "")


@pytest.mark.parametrize(
    ("candidate", "tolerance", "verdict"),
    [
        ([96, 97, 98, 99, 100, 101], 0.05, "pass"),
        ([90, 97, 98, 99, 100, 101], 0.05, "inconclusive"),
        ([80, 90, 91, 92, 96, 99], 0.05, "inconclusive"),
        ([88, 89, 90, 91, 92, 96], 0.05, "regression"),
        ([91, 91, 92, 92, 93, 94], 0.10, "pass"),
        ([99, 99, 99, 99, 99, 99], 0, "regression"),
        # A median would pass these five runs in six, but a job would take 2.5 times as long.
        ([10, 100, 100, 100, 100, 100], 0.05, "inconclusive"),
    ],
)
def test_the_whole_interval_decides(candidate, tolerance, verdict):
    comparison = judged([100] * 6, candidate, tolerance=tolerance)
    assert comparison.verdict == verdict
    assert (comparison.to_settle is not None) == (verdict == "inconclusive")


def test_pairing_cancels_drift_that_unpaired_runs_cannot():
    drifting = [100, 130, 160, 190, 220, 250]
    slower = [rate * 0.9 for rate in drifting]
    assert judged(drifting, slower).verdict == "regression"
    saved = judged(drifting, slower, "unpaired")
    assert (saved.verdict, all_warning_codes(saved)) == ("inconclusive", ["unpaired"])


def test_rare_stalls_count_in_full():
    comparison = judged([run_at(100, 200, 100)] * 6, [run_at(100, 200, 10)] * 6, "turns")
    assert [each.rounds for each in comparison.samples] == [pytest.approx((1, 1, 0.1))] * 6
    assert (comparison.verdict, comparison.ratio) == ("regression", pytest.approx(25 / 115))


def test_what_would_settle_it():
    noisy = judged([100] * 6, [90, 95, 99, 101, 103, 108])
    assert re.search(r"--pairs 40\b", noisy.to_settle)
    assert "--tolerance 8% would pass" in noisy.to_settle
    assert "too near the tolerance" in judged([100] * 6, [90, 94, 95, 95, 96, 99]).to_settle


def test_an_interrupted_comparison_has_no_verdict():
    baseline, candidate = (replace(result_of([rate] * 9), complete=False) for rate in (100, 10))
    comparison = judge(baseline, candidate, "alternating", Terms(), "")
    assert (comparison.verdict, comparison.low, comparison.complete) == (
        "inconclusive",
        None,
        False,
    )


@pytest.mark.parametrize(("cache", "codes"), [("as-is", ["uneven-cache"]), ("cold", [])])
def test_a_run_that_warms_the_cache_for_the_next_is_told(cache, codes):
    fetching = result_of([run_at(200, disk_bytes=10**7), *[100] * 5], cache=cache)
    comparison = judge(fetching, result_of([100] * 6), "alternating", Terms(), "")
    assert all_warning_codes(comparison) == codes
    assert ("--cache warm" in comparison.to_settle) == bool(codes)


def test_ranking_says_where_a_difference_is_within_the_noise():
    runs = [around(50), around(100), None, [99, 101, 98, 97, 102], [49, 51, 48, 47, 52], [10]]
    cases = [Case(name="", command="", result=each and result_of(each)) for each in runs]
    places = rank(cases)
    assert [(place.case, place.within_noise_of) for place in places] == [
        (1, None),
        (3, 1),
        (0, None),
        (4, 3),
        (5, 1),  # one run shows nothing
    ]
    assert places[2].ratio == pytest.approx(0.5)


@pytest.mark.parametrize("candidate", [50, 100])
def test_sides_that_start_unevenly_cached_get_no_verdict(candidate):
    def sides(**first):
        return result_of([100] * 6), result_of([run_at(candidate, **first)] + [candidate] * 5)

    half_cached = result_of([run_at(candidate, cached_fraction=0.5)] * 6)
    for comparison in [
        judge(*sides(disk_bytes=10**7), "alternating", Terms(), ""),
        judge(*sides(disk_bytes=None, cached_fraction=0.2), "alternating", Terms(), ""),
        judge(*sides(), "alternating", Terms(), "", cached=[1, 0.5]),
        judge(sides()[0], half_cached, "unpaired", Terms(), ""),
    ]:
        assert (comparison.verdict, comparison.warnings[0].code) == ("inconclusive", "uneven-cache")
        assert "--cache warm" in comparison.to_settle
    assert judge(*sides(), "alternating", Terms(), "", cached=[1, 1]).verdict != "inconclusive"


@pytest.mark.parametrize(("cache", "codes"), [("as-is", ["cache-history"]), ("warm", [])])
def test_different_files_that_were_not_loaded_alike_are_told(cache, codes):
    sides = [result_of([100] * 6, path=path, cache=cache) for path in ("a", "b")]
    assert all_warning_codes(judge(*sides, "alternating", Terms(), "")) == codes


@pytest.mark.parametrize(
    ("path", "size", "codes"), [("b", None, ["uneven-blocks"]), ("b", 8, []), ("a", None, [])]
)
def test_blocks_that_differ_by_default_are_told(path, size, codes):
    sides = [
        result_of([100] * 6, path=name, cache="warm", order="blocks", block_size=block_size)
        for name, block_size in [("a", 64), (path, size)]
    ]
    assert all_warning_codes(judge(*sides, "alternating", Terms(), "")) == codes


@pytest.mark.parametrize(
    ("findings", "message"),
    [
        ([["8 readers."], ["8 readers."]], "8 readers."),
        ([["8 readers."], ["16 readers."]], "a (like 1 more): 8 readers."),
        ([[], ["16 readers."]], "b: 16 readers."),
    ],
)
def test_a_warning_names_its_case_unless_it_is_true_of_all(findings, message):
    results = {
        name: replace(result_of([100]), warnings=tuple(Notice("code", each) for each in own))
        for name, own in zip("ab", findings, strict=True)
    }
    assert [each.message for each in merged_warnings(results)] == [message]
