from tests.batch.conftest import account, cluster, other

__all__ = ["account", "cluster", "other"]
