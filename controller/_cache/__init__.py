"""The shared cache: one informer for each kind and scope.

reflector   lists and watches one namespace, and recovers
store       holds what it found, as compact JSON, with indexes
informer    joins the two, tells handlers, and answers reads
barrier     makes those reads wait for this process's own writes
"""

from controller._cache.cache import Cache
from controller._cache.event import Event
from controller._cache.informer import Informer
from controller._cache.scope import Scope

__all__ = ["Cache", "Event", "Informer", "Scope"]
