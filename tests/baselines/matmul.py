"""matmul.py ROWS DEPTH COLUMNS TIMES: numpy's side of `matmul_vs_openblas`."""

import importlib
import sys
import time

# Only `make baselines` installs it, so the type checker does not see it.
numpy = importlib.import_module("numpy")

rows, depth, columns, times = map(int, sys.argv[1:])
left = (numpy.arange(rows * depth) * 3 % 7).astype("float32").reshape(rows, depth)
right = (numpy.arange(depth * columns) * 5 % 7).astype("float32").reshape(depth, columns)
output = left @ right
started = time.perf_counter_ns()
for _ in range(times):
    numpy.matmul(left, right, out=output)
checksum = output.ravel()[::101].astype("uint64").sum()
print(time.perf_counter_ns() - started, checksum)
