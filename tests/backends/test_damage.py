import pytest

from support.commands import PROJECT
from support.damage import SUBJECTS, TAR_HEADER, UNSEEN, WARNED, trials
from support.databases import lmdb_format


@pytest.mark.parametrize("subject", SUBJECTS)
def test_damage_is_harmless_refused_or_a_stated_limit(subject, tmp_path):
    lmdb_format(1 if subject == "lmdb 1.0" else 0)
    outcomes = {outcome for _, outcome in trials(subject, range(5), tmp_path)}
    assert outcomes <= {"right", "refused", WARNED, *UNSEEN}
    assert outcomes != {"right"}


def test_a_tar_that_stays_valid_with_a_copied_header_reads_as_tarfile_reads_it(tmp_path):
    assert {outcome for _, outcome in trials("tar", [249, 279], tmp_path)} == {TAR_HEADER}


def test_the_manual_states_each_limit():
    text = " ".join((PROJECT / "docs/formats.md").read_text().split())
    assert [kind for kind in UNSEEN if kind not in text] == []
