from tests.batch.conftest import account, cluster, few_connections, h, manager

__all__ = ["account", "cluster", "few_connections", "h", "manager"]
