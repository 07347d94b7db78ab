"""Runs saved models in real Paddle: each PREFIX with PREFIX.in.npz, to give PREFIX.out.npz.

Each runs in a process of its own, since Paddle may crash. A failure leaves PREFIX.error.
"""

import os
import sys
import traceback
from pathlib import Path

import numpy as np
from paddle import inference


def run(prefix):
    config = inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    config.disable_mkldnn()
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    inputs = np.load(f"{prefix}.in.npz")
    for _ in range(2):  # the first run must leave nothing changed
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(inputs[name].copy())
        predictor.run()
    handles = map(predictor.get_output_handle, predictor.get_output_names())
    np.savez(f"{prefix}.out.npz", *[handle.copy_to_cpu() for handle in handles])


for prefix in sys.stdin.read().splitlines():
    if os.fork() == 0:
        try:
            run(prefix)
        except Exception:
            Path(f"{prefix}.error").write_text(traceback.format_exc()[-600:])
        os._exit(0)
    os.wait()
