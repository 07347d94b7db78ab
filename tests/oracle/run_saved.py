"""Runs saved models in real Paddle: each PREFIX with PREFIX.in.npz, to give PREFIX.WAY.npz.

The arguments are the ways: "plain", and "onednn", which is the predictor's default. Each run has a
process of its own, since Paddle may crash. A failure leaves PREFIX.WAY.error.
"""

import itertools
import os
import sys
import traceback
from pathlib import Path

import numpy as np
from paddle import inference


def run(prefix, way):
    config = inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    if way == "plain":
        config.disable_mkldnn()
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    inputs = np.load(f"{prefix}.in.npz")
    for _ in range(2):  # the first run must leave nothing changed
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(inputs[name].copy())
        predictor.run()
    handles = map(predictor.get_output_handle, predictor.get_output_names())
    np.savez(f"{prefix}.{way}.npz", *[handle.copy_to_cpu() for handle in handles])


for prefix, way in itertools.product(sys.stdin.read().splitlines(), sys.argv[1:]):
    if os.fork() == 0:
        try:
            run(prefix, way)
        except Exception:
            Path(f"{prefix}.{way}.error").write_text(traceback.format_exc()[-600:])
        os._exit(0)
    os.wait()
