from tests.batch.conftest import account, cluster

__all__ = ["account", "cluster"]
