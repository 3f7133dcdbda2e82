import pytest

import leastwise


@pytest.fixture(scope="package")
def local():
    return leastwise.Client()


@pytest.fixture(scope="package")
def remote(server):
    with leastwise.Client(server, trust_env=False) as client:
        yield client


@pytest.fixture(params=["local", "remote"])
def client(request):
    return request.getfixturevalue(request.param)
