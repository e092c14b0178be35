"""Copies the libraries of the dashboard's page from npm, so that users need only Python."""

import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

VENDOR = Path(__file__).parents[1] / "moorage/_dashboard/static/vendor"
# Chart.js has @kurkle/color built in, so only its licence is taken.
VERSIONS = {"preact": "11.3.0", "htm": "3.1.1", "chart.js": "4.6.4", "@kurkle/color": "0.6.6"}
FILES = {
    "preact.js": "preact/dist/preact.mjs",
    "hooks.js": "preact/hooks/dist/hooks.mjs",
    "htm.js": "htm/dist/htm.mjs",
    "chart.js": "chart.js/dist/chart.umd.min.js",
}


def main() -> None:
    with TemporaryDirectory() as folder:
        packages = [f"{name}@{version}" for name, version in VERSIONS.items()]
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder]
        subprocess.run([*install, *packages], check=True)
        modules = Path(folder, "node_modules")
        for name, source in FILES.items():
            code = (modules / source).read_text(encoding="utf-8")
            code = re.sub(r"(?m)^//# sourceMappingURL=.*\n?", "", code)
            code = code.replace('from"preact"', 'from"./preact.js"')  # A browser needs a path.
            (VENDOR / name).write_text(code, encoding="utf-8")
        licences = (
            f"{package}\n\n{next((modules / name).glob('LICENSE*')).read_text(encoding='utf-8')}"
            for name, package in zip(VERSIONS, packages, strict=True)
        )
        (VENDOR / "LICENSES.txt").write_text("\n\n".join(licences), encoding="utf-8")


if __name__ == "__main__":
    main()
