"""No function of the op table passes over an operand or an attribute in silence."""

import ast
from pathlib import Path

from piragua._src.formats import table

HINTS = ("Hint[", "Place")


def is_writer(function):
    return function.name == "_" or any("writes" in ast.unparse(x) for x in function.decorator_list)


def test_each_parameter_is_read_or_is_declared_a_hint():
    faults = []
    for path in Path(table.__file__).parent.glob("*.py"):
        for function in ast.walk(ast.parse(path.read_text())):
            if not isinstance(function, ast.FunctionDef) or is_writer(function):
                continue
            nodes = (node for statement in function.body for node in ast.walk(statement))
            read = {node.id for node in nodes if isinstance(node, ast.Name)}
            for parameter in (*function.args.args, *function.args.kwonlyargs):
                declared = ast.unparse(parameter.annotation).startswith(HINTS)
                if declared == (parameter.arg in read):
                    faults.append(f"{path.stem}.{function.name}: {parameter.arg}")
    assert faults == []
