from tests.batch.conftest import account, cluster, few_connections, h, manager, other

__all__ = ["account", "cluster", "few_connections", "h", "manager", "other"]
