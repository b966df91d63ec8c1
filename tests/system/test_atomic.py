import pytest

from dbthroughput import UsageError
from dbthroughput.system.atomic import creating


@pytest.mark.parametrize("folder", [False, True])
def test_a_path_that_appears_meanwhile_is_not_replaced(folder, tmp_path):
    def build():
        with creating(tmp_path / "db") as staged:
            staged.mkdir() if folder else staged.write_text("ours")
            (tmp_path / "db").write_text("theirs")

    with pytest.raises(UsageError, match="already exists"):
        build()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]
