"""Finds `config/samples`, which a wheel carries inside this package."""

from pathlib import Path


def sample(name: str) -> Path:
    package = Path(__file__).parent
    packed = package / "samples"
    return (packed if packed.is_dir() else package.parent / "config" / "samples") / f"{name}.yaml"
