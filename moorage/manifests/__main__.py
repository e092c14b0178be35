import sys
from pathlib import Path

from moorage.manifests._tree import write

if len(sys.argv) != 2:
    sys.exit("usage: python -m moorage.manifests FOLDER")
try:
    write(Path(sys.argv[1]))
except FileNotFoundError as error:
    sys.exit(f"the chart needs {error.filename}: name the folder config of a checkout, or a copy")
