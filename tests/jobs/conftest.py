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
