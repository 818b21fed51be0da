import pytest

from tests.jobs.support import Bench
from tests.mock_models import mock_models


@pytest.fixture
def mock():
    with mock_models() as server:
        yield server


@pytest.fixture
def bench(tmp_path, open_api, mock):
    return Bench(tmp_path, open_api, mock)


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def anywhere(request, tmp_path, open_api, mock):
    """A bench on each kind of store."""
    return Bench(tmp_path, open_api, mock, request.getfixturevalue("s3") if request.param == "s3" else None)
