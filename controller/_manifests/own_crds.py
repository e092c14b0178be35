"""Which CRDs a program installs. It must say, because either wrong guess loses objects.

Printing another project's CRD replaces its schema with ours, and the server then prunes each
object to fit. Leaving out our own lets a GitOps tool delete it, with all its objects.
"""

from collections.abc import Iterable, Sequence

from controller._manifests.crd import crd
from controller._objects.kinds import Json
from controller._objects.models import Resource, kind_of


def own_crds(
    watched: Iterable[type[Resource]],
    crds: Sequence[type[Resource]],
    external: Sequence[type[Resource]],
) -> list[Json]:
    """Raises ValueError unless each watched custom kind is in exactly one of the lists."""
    if kinds := [each for each in crds if not isinstance(each, type)]:
        raise TypeError(f"a CRD is made from a model, and {kinds[0]} in crds=[...] is not a model")
    own = {_crd_name(model): model for model in crds}
    others = {_crd_name(model) for model in external}
    for model in crds:
        if _crd_name(model) in others:
            raise ValueError(f"{kind_of(model)} is in both crds and external: remove it from one")
        if (twin := own[_crd_name(model)]) is not model:
            raise ValueError(
                f"{model.__name__} and {twin.__name__} in crds=[...] are both models of "
                f"{_crd_name(model)}, and one CRD would replace the other: keep the complete one"
            )
    placed = own.keys() | others
    custom = (model for model in watched if kind_of(model).is_custom)
    unplaced = {_crd_name(model): model for model in custom if _crd_name(model) not in placed}
    if unplaced:
        models = list(unplaced.values())
        raise ValueError(
            f"cannot tell who installs the CRD of {', '.join(map(str, map(kind_of, models)))}.\n"
            f"If this program does:     main(crds={_listed([*crds, *models])})\n"
            f"If another project does:  main(external={_listed([*external, *models])})"
        )
    return [crd(model) for model in own.values()]


def _crd_name(model: type[Resource]) -> str:
    """A name that is the same for each version of a kind, and for each model of it."""
    kind = kind_of(model)
    return f"{kind.name}.{kind.group}"


def _listed(models: Iterable[type[Resource]]) -> str:
    return f"[{', '.join(getattr(each, '__name__', repr(each)) for each in models)}]"
