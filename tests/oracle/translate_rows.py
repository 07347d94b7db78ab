"""Has real Paddle translate each legacy case that it can into FOLDER/NAME.json."""

import os
import sys

os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112

import paddle
from paddle.static import io

from tests.formats.rows.recording import CASES, built


def translate(name, case):
    program, feeds = built(paddle.base, case)
    io.prepend_feed_ops(program, list(feeds))
    io.append_fetch_ops(program, case.ops[-1].compared)
    translated = paddle.pir.translate_to_pir(program.desc)
    paddle.base.core.serialize_pir_program(
        translated, f"{sys.argv[1]}/{name}.json", True, False, True
    )


paddle.enable_static()
for name, case in CASES.items():
    if os.fork() == 0:  # Paddle 3 has dropped many of the ops, and crashes on some
        try:
            translate(name, case)
        finally:
            os._exit(0)
    os.wait()
