import pytest

from leastwise.batch import parts
from tests.batch.local_files import save_unlike, study


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 2048)
    monkeypatch.setattr(parts, "PART_ROWS", 50)


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return save_unlike(study(), tmp_path_factory.mktemp("study"))
