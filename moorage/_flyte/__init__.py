"""Job files, of which flytekit's become Tasks."""

from collections.abc import Sequence

from moorage._render.documents import Document, read


def load(
    file: str, *, task: str | None, inputs: Sequence[str], inputs_file: str | None, code: str | None
) -> list[Document]:
    return read(file)
