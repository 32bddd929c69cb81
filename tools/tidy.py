"""Runs clang-tidy once on each of the project's files in a build folder's compile commands."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GCC_ONLY = " -fno-tree-ter"


def main() -> int:
    build, *only = sys.argv[1:]
    entries: dict[str, dict[str, str]] = {}
    for entry in json.loads(Path(build, "compile_commands.json").read_text()):
        path = Path(entry["file"])
        ours = path.is_relative_to(ROOT) and not path.is_relative_to(ROOT / ".venv")
        wanted = not only or any(part in str(path) for part in only)
        # The kernels are listed once for each instruction set, and one of them will do.
        if ours and wanted and "nvcc" not in entry["command"]:
            entries.setdefault(
                str(path), entry | {"command": entry["command"].replace(GCC_ONLY, "")}
            )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "compile_commands.json").write_text(json.dumps(list(entries.values())))

        def is_clean(path: str) -> bool:
            run = subprocess.run(
                ["clang-tidy", "--quiet", "-p", folder, path], capture_output=True, text=True
            )
            if run.returncode:
                print(run.stdout or run.stderr, flush=True)
            return not run.returncode

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = list(pool.map(is_clean, entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
