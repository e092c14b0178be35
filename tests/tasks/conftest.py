from tests.batch.conftest import account, cluster, h, manager

__all__ = ["account", "cluster", "h", "manager"]
