"""Reads the compiled CUDA kernels of a library, and fails if one uses local memory or if one that
walks arrays lacks 16-byte loads or stores."""

import re
import subprocess
import sys
import sysconfig
from collections import defaultdict
from pathlib import Path


def dump(*options: str) -> str:
    (tools,) = Path(sysconfig.get_path("purelib")).glob("nvidia/cu*/bin")
    command = ["cuobjdump", *options, sys.argv[1]]
    return subprocess.check_output(command, text=True, env={"PATH": str(tools)})


def family(symbol: str) -> str:
    return str(re.findall(r"[A-Z][A-Za-z]+Kernel", symbol)[0])


def main() -> int:
    faults = []
    registers = defaultdict(list)
    usage = r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)"
    for symbol, used, stack, local in re.findall(usage, dump("--dump-resource-usage")):
        registers[family(symbol)].append(int(used))
        if int(stack) or int(local):
            faults.append(f"{symbol} uses local memory")
    for listing in dump("--dump-sass", "--gpu-architecture", "sm_90").split("Function : ")[1:]:
        symbol = listing.split()[0]
        wide = all(re.search(rf"{access}\.E\S*\.128", listing) for access in ("LDG", "STG"))
        if family(symbol) not in ("SumKernel", "UploadKernel") and not wide:
            faults.append(f"{symbol} lacks a 16-byte access")
    for name, counts in registers.items():
        print(f"{name}: {len(counts)} kernels, {min(counts)} to {max(counts)} registers")
    print("\n".join(faults) or "No local memory; 16-byte loads and stores throughout.")
    return 1 if faults or not registers else 0


if __name__ == "__main__":
    sys.exit(main())
