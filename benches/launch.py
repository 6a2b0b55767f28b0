"""Runs a command, and prints its seconds and peak memory as JSON. The command's own output goes to stderr.

A process inherits the peak memory of the one that starts it. The harness is large, so it starts each through this one.
"""

import json
import os
import sys
import time

started = time.perf_counter()
pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(pid, 0)
seconds = time.perf_counter() - started
peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(json.dumps({"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": peak_mb}))
sys.exit(os.waitstatus_to_exitcode(status))
