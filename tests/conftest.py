def pytest_ignore_collect(collection_path, config):
    """tests/mpi runs only under a launcher; tests/test_ranks.py starts it."""
    return True if collection_path.name == "mpi" and not config.getoption("--with-mpi") else None
