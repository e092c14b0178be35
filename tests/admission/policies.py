"""Parts that differ from the built-in ones, written against their interfaces alone."""

from collections import Counter

from reconcilers.admission.nodes import Objection
from reconcilers.admission.scheduler.cycle import Policies


class TakingTurns:
    """The namespace with the fewest admitted gangs goes next. The oldest gang leaves first."""

    def __init__(self, state, now):
        self.served = Counter({name: len(gangs) for name, gangs in state.admitted.items()})
        self.gangs = []

    def push(self, gang):
        self.gangs.append(gang)

    def pop(self):
        self.gangs.sort(key=self.turn, reverse=True)
        return self.gangs.pop() if self.gangs else None

    def turn(self, gang):
        namespace = gang.claim.id.namespace
        return self.served[namespace], namespace, -gang.priority, gang.claim.created

    def charge(self, gang, cost):
        self.served[gang.claim.id.namespace] += 1

    def outranks(self, waiting, running):
        ours, theirs = waiting.claim.id.namespace, running.claim.id.namespace
        if ours == theirs:
            return waiting.priority > running.priority
        return self.served[ours] < self.served[theirs] - 1

    def eviction_order(self, gangs):
        return sorted(gangs, key=lambda gang: gang.claim.created)


class CheapestFirst:
    """Prefers nodes with a low `price` label, and refuses those that have none."""

    def __init__(self, state):
        self.nodes = state.nodes

    def objection(self, pod, node):
        return pod.objection(node) if "price" in node.labels else Objection("the lack of a price")

    def rank(self, pod, nodes, free):
        for name in sorted(nodes, key=lambda name: int(self.nodes.values("price")[name])):
            yield name, free.count_fitting([name], pod.requests)


TAKING_TURNS = Policies(ordering=TakingTurns)
