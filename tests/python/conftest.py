import pytest
import simulated as sim


@pytest.fixture(autouse=True)
def idle_gpu():
    yield
    sim.synchronize_device()


@pytest.fixture
def side():
    return sim.create_stream()


@pytest.fixture
def other():
    return sim.create_stream()
