"""ONNX's op table, and its plain rows: the ops that are one of our primitives as they stand.

A plain row both reads and writes. Other ops are read by functions, and other primitives are
written by the rules in `writers`.
"""

from piragua._src.formats.forms import Table
from piragua._src.formats.kinds import F32
from piragua._src.ops import arithmetic, comparison, exponential, rounding, special, trigonometry
from piragua._src.ops import complex as complex_parts
from piragua._src.ops.nn import activation

ONNX = Table()
same = ONNX.same

same("Add", arithmetic.add, "A", "B")
same("Sub", arithmetic.subtract, "A", "B")
same("Mul", arithmetic.multiply, "A", "B")
same("Neg", arithmetic.neg, "X")
same("Reciprocal", arithmetic.reciprocal, "X")
same("Abs", complex_parts.abs, "X")
same("Sign", complex_parts.sign, "input")
same("Floor", rounding.floor, "X")
same("Ceil", rounding.ceil, "X")

same("Equal", comparison.equal, "A", "B")
same("Less", comparison.less_than, "A", "B")
same("LessOrEqual", comparison.less_equal, "A", "B")
same("Greater", comparison.greater_than, "A", "B")
same("GreaterOrEqual", comparison.greater_equal, "A", "B")
same("IsNaN", comparison.isnan, "X")
same("Where", comparison.where, "condition", "X", "Y")

same("Sqrt", exponential.sqrt, "X")
same("Exp", exponential.exp, "input")
same("Log", exponential.log, "input")
same("Sigmoid", exponential.sigmoid, "X")
same("Erf", special.erf, "input")

same("Sin", trigonometry.sin, "input")
same("Cos", trigonometry.cos, "input")
same("Tan", trigonometry.tan, "input")
same("Asin", trigonometry.asin, "input")
same("Acos", trigonometry.acos, "input")
same("Atan", trigonometry.atan, "input")
same("Sinh", trigonometry.sinh, "input")
same("Cosh", trigonometry.cosh, "input")
same("Tanh", trigonometry.tanh, "input")
same("Asinh", trigonometry.asinh, "input")
same("Acosh", trigonometry.acosh, "input")
same("Atanh", trigonometry.atanh, "input")

same("Relu", activation.relu, "X")
same("LeakyRelu", activation.leaky_relu, "X", alpha=F32)
same("Elu", activation.elu, "X", alpha=F32)
same("Celu", activation.celu, "X", alpha=F32)
same("HardSigmoid", activation.hardsigmoid, "X", alpha=F32, beta=F32)
same("HardSwish", activation.hardswish, "X")
same("Mish", activation.mish, "X")
same("Softsign", activation.softsign, "input")
