import sys
from pathlib import Path

from moorage.manifests._tree import write

if len(sys.argv) != 2:
    sys.exit("usage: python -m moorage.manifests FOLDER")
write(Path(sys.argv[1]))
