"""The arithmetic of capacity."""

from reconcilers.admission.capacity import Capacity


def test_an_overfull_or_unknown_node_takes_from_no_other():
    offered = Capacity({"gpu": {"n1": 8, "n2": 8}, "cpu": {"n1": 4, "n2": 4}})
    left = offered.less(Capacity({"gpu": {"n1": 9, "n2": 3, "gone": 8}}))
    assert left.nodes == {"gpu": {"n1": -1, "n2": 5}, "cpu": {"n1": 4, "n2": 4}}
    assert left.total == {"gpu": 5, "cpu": 8}
    assert offered.nodes["gpu"] == {"n1": 8, "n2": 8}
