import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from leastwise.settings import settings
from tests.service import Client, in_process, running_server

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session")
def api():
    """The service in this process, reached over a real socket."""
    with in_process() as url, Client(url) as client:
        yield client


@pytest.fixture(scope="session")
def server():
    """The address of `leastwise serve`, with default settings."""
    with running_server() as running:
        yield running.url


@pytest.fixture
def configure(monkeypatch):
    """Changes the settings of the `api` service for one test."""

    def change(**values):
        for name, value in values.items():
            monkeypatch.setattr(settings(), name, value)

    return change
