"""Times models in turns, for harness.speeds. It needs only numpy and the runtime, so that it also
runs in an environment with an old release."""

import json
import sys
import time
from pathlib import Path

import numpy as np

LEAST_SECONDS = 0.02
"""Short runs are repeated until one sample takes this long."""


def in_onnxruntime(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows the next
    session = onnxruntime.InferenceSession(path, options)
    return lambda feed: session.run(None, feed)


def in_openvino(path, threads):
    sys.modules["openvino.tools.ovc"] = None  # which would send telemetry
    import openvino

    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def sample(run, feed, count):
    start = time.perf_counter()
    for _ in range(count):
        run(feed)
    return (time.perf_counter() - start) / count


job, random, runs, results = json.load(sys.stdin), np.random.default_rng(0), {}, []
load = in_openvino if job["runtime"] == "openvino" else in_onnxruntime
for name, path in job["models"].items():
    try:
        runs[name] = load(path, job["threads"])
    except Exception as error:
        print(f"{path} doesn't load: {' '.join(str(error).split())[-150:]}", file=sys.stderr)
for number, workload in enumerate(job["workloads"]):
    feed, times = dict(np.load(workload)), {}
    for name, run in runs.items():
        try:
            np.savez(Path(job["outputs"]) / f"{number} {name}.npz", *run(feed))
            times[name] = []
        except Exception as error:
            print(f"{job['models'][name]} fails: {str(error)[-150:]}", file=sys.stderr)
    count = int(LEAST_SECONDS / sample(runs[next(iter(times))], feed, 1)) + 1 if times else 0
    for _ in range(job["repeats"]):
        for name in random.permutation(list(times)):
            times[name].append(sample(runs[name], feed, count))
    results.append(times)
(Path(job["outputs"]) / "times.json").write_text(json.dumps(results))
