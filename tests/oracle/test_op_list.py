"""Each op that real Paddle has is read, with all its slots and attributes, or is listed as not."""

import fnmatch
import functools
import json
import keyword
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from piragua._src.core.dtypes import as_dtype
from piragua._src.formats.forms import ONEDNN_PREFIX
from piragua._src.formats.legacy_reader import step_of
from piragua._src.formats.loading import read_program
from piragua._src.formats.model import UnsupportedOps
from piragua._src.formats.records import DTYPE_CODES
from piragua._src.formats.rows import LegacyOp
from piragua._src.formats.table import FORMS, ROWS
from tests.formats.legacy import Legacy
from tests.formats.test_pir_reader import op, region

MANUAL = Path(__file__).parents[2] / "docs/formats.md"
# Classes whose declaration has no builder that names their parameters.
WITHOUT_BUILDER = {"fused_gemm_epilogue", "assign_array_"}
# Where the table's default is not Paddle's, for an attribute that a file leaves out.
OTHER_DEFAULTS = {
    "*.is_test": "a predictor sets it",
    "*.out_[dhw]": "any size below 1 means none",
    "*.data_format": "all of these have the channels first",
    "*.data_layout": "as data_format",
    "*_interp.scale": "0 means none",
    "*quantize_linear.qmax": "without it, bit_length gives the range",
    "arg_m??.dtype": "None means int64",
    "unique_consecutive.dtype": "Paddle's default, float32, is refused by its own kernel",
    "unpool*.output_size": "zeros mean none",
    "all_gather.nranks": "0 is refused by Paddle's kernel",
}


@pytest.fixture(scope="module")
def paddles():
    command = os.environ["PADDLE_PYTHON"], Path(__file__).with_name("op_list.py")
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert min(len(found["legacy"]), len(found["pir"])) > 700
    assert len(found["onednn"]) > 100
    return found


def unsupported_in(content):
    noted = UnsupportedOps()
    try:
        read_program(content, "model", noted)
    except ValueError:  # the op is known, and incomplete
        assert not noted.ops
    return noted


def unsupported_in_pir(name, operands=0, attrs=()):
    ops = [op(name, [1] * operands, [2], **dict.fromkeys(attrs, "float32"))]
    program = {"regions": [region([*ops, op("fetch", [2], [3], name="y", col=0)])]}
    return unsupported_in(json.dumps({"base_code": {"version": 4}, "program": program}).encode())


def is_read_as_legacy(name):
    model = Legacy()
    model.op(name, "y")
    return not unsupported_in(model.fetch("y").content()[0]).ops


@functools.cache
def listed(other_format):
    """Return the patterns in the manual's table of unread ops, but for one format's own row."""
    section = MANUAL.read_text().partition("## Ops that are not read")[2].partition("\n## ")[0]
    rows = [
        line for line in section.splitlines() if line.startswith("|") and other_format not in line
    ]
    return re.findall(r"`([^`]+)`", "\n".join(rows))


def is_listed(name, other_format):
    patterns = listed(other_format)
    return any(fnmatch.fnmatch(name.removesuffix("_"), pattern) for pattern in patterns)


def readings(paddles):
    """Yield the name of each op in each format, whether it is read, and whether it is listed."""
    for name in paddles["legacy"]:
        yield name, is_read_as_legacy(name), is_listed(name, "PIR")
    for name in paddles["pir"]:
        yield name, not unsupported_in_pir(name, 2).ops, is_listed(name, "ProgramDesc")
    for name in paddles["onednn"]:
        yield (
            name,
            not unsupported_in_pir(ONEDNN_PREFIX + name, 2).ops,
            is_listed(name, "ProgramDesc"),
        )


def test_each_op_is_read_or_else_listed(paddles):
    assert [name for name, is_read, is_named in readings(paddles) if is_read == is_named] == []


def test_pir_ops_take_all_their_operands_and_attributes(paddles):
    faults = []
    for name, described in paddles["pir"].items():
        form = FORMS.get(name) or FORMS.get(name.removesuffix("_"))
        if form is None or name in WITHOUT_BUILDER:
            continue
        assert len(described["attrs"]) == described["attribute_count"], name
        faults += unsupported_in_pir(name, described["operands"], described["attrs"]).options
        attrs = {attr + "_" * keyword.iskeyword(attr) for attr in described["attrs"]}
        faults += [f"{name} has no {x}" for x in form.attributes.keys() - attrs - {*form.defaults}]
        if len(form.operands) != described["operands"]:
            faults.append(f"{name} has {described['operands']} operands")
    assert faults == []


def rows_of(paddles):
    return [(name, ROWS[name], x) for name, x in paddles["legacy"].items() if name in ROWS]


def refused(name, inputs, attrs):
    noted, row = UnsupportedOps(), ROWS[name]
    needed = dict.fromkeys(row.attrs, 0)
    step_of(name, LegacyOp(inputs, {}, needed | attrs, 3_003_001), name, noted)
    return noted.options


def test_legacy_ops_load_with_their_slots_and_their_attributes_at_the_defaults(paddles):
    faults = []
    for name, row, described in rows_of(paddles):
        needed = {slot: ["x"] for slot in described["inputs"] if slot not in described["optional"]}
        attrs = {key: 0 if x is None else x for key, x in described["attrs"].items()}
        faults += refused(name, needed, attrs)
        if row.outputs and row.outputs[0].removesuffix("[]") not in described["outputs"]:
            faults.append(f"{name} has no result {row.outputs[0]}")
    assert faults == []


def test_each_slot_of_a_legacy_op_is_read_whole_or_refused(paddles):
    faults = []
    for name, row, described in rows_of(paddles):
        for slot in described["inputs"]:
            tensors = ["x", "y"] if slot in described["lists"] else ["x"]
            if slot not in row.slots:
                assert refused(name, {slot: tensors}, {}) == {f"{name}.{slot}"}
            readers = [origin for origin in row.origins.values() if slot in origin.slots]
            found = [origin.find(LegacyOp({slot: tensors}, {}, {}, 0)) for origin in readers]
            faults += [f"{name}.{slot}" for x in found if np.ravel(x).tolist() != tensors]
    assert faults == []


def is_same(ours, theirs):
    if isinstance(theirs, list):  # one number may stand for each axis
        return list(ours) == theirs or (len(ours) == 1 and set(theirs) == set(ours))
    if isinstance(ours, str | bool) or isinstance(theirs, bool):
        return ours == theirs
    return np.isclose(float(ours), float(theirs or 0), 1e-6, 0)


def test_an_attribute_that_a_legacy_op_leaves_out_has_paddles_default(paddles):
    faults, bare = [], LegacyOp({}, {}, {}, 3_003_001)
    for name, row, described in rows_of(paddles):
        for parameter, origin in row.origins.items():
            found = origin.find(bare)
            ours = row.form.defaults.get(parameter) if found is None else found
            if parameter == "dtype" and ours is not None and not isinstance(ours, int):
                ours = DTYPE_CODES[as_dtype(ours)]
            for attr in origin.attrs:
                theirs = described["attrs"].get(attr)
                is_other = any(fnmatch.fnmatch(f"{name}.{attr}", x) for x in OTHER_DEFAULTS)
                if theirs is None or is_other or parameter in row.form.hints:
                    continue
                if ours is None:  # the op is then refused, or else takes this for "not given"
                    is_right = parameter not in row.form.defaults or theirs in ([], -1)
                else:
                    is_right = is_same(ours, theirs)
                faults += [] if is_right else [f"{name}.{attr}: {ours!r}, not {theirs!r}"]
    assert faults == []
