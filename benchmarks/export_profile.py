"""Shows where an int8 export's time goes, and what share of the core's int8 throughput it reaches.

    OMP_NUM_THREADS=1 python benchmarks/export_profile.py EXPORT SOURCE

The peak is that of one large product with the export's own operator, measured in the same run.
"""

import json
import math
import sys
import time
from collections import Counter
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from nat_lightning.inference.decoding import resolve_decoding
from nat_lightning.inference.loading import open_engine
from nat_lightning.inference.sessions import ONE_PASS_FILE, SLOWER_FUSIONS
from nat_lightning.text.lines import read_lines

PRODUCT, SIZE, LINES = "MatMulIntegerToFloat", 1024, 1000
LARGE_PRODUCT = f"""<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
large (uint8[{SIZE}, {SIZE}] a) => (float[{SIZE}, {SIZE}] y) <float one = {{1}}>
{{ y = com.microsoft.{PRODUCT}(a, b, one, one) }}"""


def session(model, profile=None):
    """Open a graph on one thread. With `profile`, it writes its nodes' times under that prefix."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_mem_pattern = 1, False
    options.enable_profiling, options.profile_file_prefix = bool(profile), str(profile)
    return onnxruntime.InferenceSession(model, options, disabled_optimizers=SLOWER_FUSIONS)


def least_seconds(work, repeats):
    """Time the fastest of several calls."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def peak():
    """Measure the operations a second of a large int8 product."""
    model, ones = onnx.parser.parse_model(LARGE_PRODUCT), np.ones((SIZE, SIZE), np.int8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(ones, "b"))
    large, feed = session(model.SerializeToString()), {"a": ones.view(np.uint8)}
    return 2 * SIZE**3 / least_seconds(lambda: large.run(None, feed), 50)


def profiled(work, sessions, folder):
    """Do the work with a profiling session. Returns the time by operator, and int8 operations."""
    usual = sessions.get(ONE_PASS_FILE, 1)
    with TemporaryDirectory() as scratch:
        watched = session(folder / ONE_PASS_FILE, Path(scratch, "profile"))
        sessions.opened[ONE_PASS_FILE, 1] = watched, usual[1]
        work()
        sessions.opened[ONE_PASS_FILE, 1] = usual
        events = json.loads(Path(watched.end_profiling()).read_text())
    times, operations = Counter(), 0
    for event in (each for each in events if each["cat"] == "Node"):
        node = event["args"]
        times[node["op_name"]] += event["dur"]
        if node["op_name"] == PRODUCT:
            (given,), (found,) = (node[f"{x}_type_shape"][0].values() for x in ("input", "output"))
            operations += 2 * math.prod(given) * found[-1]
    return times, operations


def main() -> None:
    """Profile sentences alone and in batches."""
    folder, lines = Path(sys.argv[1]), [*islice(read_lines(Path(sys.argv[2])), LINES)]
    engine = open_engine(folder, "cpu", "auto")
    if engine.model.threads != 1:
        sys.exit("Set OMP_NUM_THREADS=1.")
    decoding, most = resolve_decoding(engine.model), peak()
    print(f"A large int8 product runs at {most / 1e9:.0f} G operations a second.")
    for name, groups in (("Alone", [[x] for x in lines[:200]]), ("Batched", [lines])):

        def work(groups=groups):
            return [engine.translate(group, decoding) for group in groups]

        seconds, count = least_seconds(work, 5), sum(map(len, groups))
        times, operations = profiled(work, engine.model.network.sessions, folder)
        shares = (f"{kind} {spent / times.total():.0%}" for kind, spent in times.most_common(8))
        print(
            f"{name}: {1e3 * seconds / count:.3f} ms a sentence, text in to text out, which is "
            f"{operations / seconds / most:.0%} of that rate.\n  Of the graph: {', '.join(shares)}"
        )


if __name__ == "__main__":
    main()
