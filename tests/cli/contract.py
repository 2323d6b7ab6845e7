"""Runs `anydma selftest DEVICE`. An absent device is a skip, but a failure in CI."""

import os
import subprocess
import sys

cli, device = os.environ["ANYDMA_TEST_CLI"], sys.argv[1]
probe = subprocess.run(
    [cli, "explain", "host", device, "--size", "4k"], capture_output=True, text=True, check=False
)
if "unknown device" in probe.stderr:
    print(f"skipped: {probe.stderr}")
    sys.exit(1 if os.environ.get("CI") else 77)
os.execv(cli, [cli, "selftest", device])
