from tests.simulated.conftest import guard, node  # noqa: F401 - every test here has the node
