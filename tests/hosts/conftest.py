from pathlib import Path


def pytest_ignore_collect(collection_path, config):
    """These tests run only when named, as `make test-hosts` does in namespaces of its own."""
    named = (Path(argument).resolve() for argument in config.args)
    return None if any(path.is_relative_to(collection_path.parent) for path in named) else True
