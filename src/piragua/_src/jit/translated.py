"""`TranslatedLayer`: what `jit.load` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from piragua._src.compiler.runner import Runner
from piragua._src.core.assumptions import Conditions
from piragua._src.core.errors import reworded
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Tensor, devices, wrap
from piragua._src.dispatch.state import state, using
from piragua._src.formats import Model
from piragua._src.formats.versions import Shapes, Signature, Versions, widened
from piragua._src.ir.program import Program
from piragua._src.nn.layer import Layer
from piragua._src.nn.parameter import Parameter
from piragua._src.ops.basic import from_data, meta_of
from piragua._src.runtime.interpreter import Interpreter, check_input, copy_program
from piragua._src.static import program as static
from piragua._src.static.spec import InputSpec


class Method:
    """One Program of a loaded model. With the `model` that it came from, it serves other shapes."""

    def __init__(
        self,
        program: Program,
        model: Model | None = None,
        conditions: Conditions | None = None,  # on which `program` serves
        weights: Mapping[str, Tensor] | None = None,  # the file's, which other shapes may need
    ) -> None:
        self.program, self._model = program, model
        self.weights: dict[str, Tensor] = {**(weights or {}), **program.parameters}
        self._inputs = {name: x.meta for name, x in program.inputs().items()}
        self.declared = {
            name: meta.with_shape(n if isinstance(n, int) else -1 for n in meta.shape)
            for name, meta in self._inputs.items()
        }
        self._conditions = conditions or Conditions()
        self._runners = Versions[Runner]()

    def traced(self) -> Program:
        """Return a new Program for the declared inputs."""
        if self._model is None:
            return copy_program(self.program)
        return self._with_weights(self._model.program(None, self._handles()))

    def _handles(self) -> dict[str, Tensor]:
        """Return other handles on the weights, since tracing changes `stop_gradient` for a time."""
        handles = {name: wrap(x._array, x.meta) for name, x in self.weights.items()}
        for name, handle in handles.items():
            handle._name = name
        return handles

    def _with_weights(self, program: Program) -> Program:
        program.parameters = {n: self.weights.get(n, x) for n, x in program.parameters.items()}
        return program

    def _made(self, signature: Signature, shapes: Shapes) -> tuple[Conditions, Runner]:
        is_declared = [x.shape for x in signature] == [x.shape for x in self.declared.values()]
        if self._model is None or (is_declared and self._conditions.hold(shapes)):
            return self._conditions, Runner(self.program)
        with devices.using(None):
            conditions, program = self._model.version(signature, shapes, self._handles())
        return conditions, Runner(self._with_weights(program))

    def _is_general(self) -> bool:
        """Tell whether other sizes may be tried. A file of ours says for which ones it is right."""
        model = self._model
        return model is not None and (model.checksum is None or model.conditions is not None)

    def __call__(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return the outputs."""
        given = dict(zip(self.declared, tensors, strict=True))
        for name, declared in self.declared.items():
            meta = meta_of(given[name], name)
            is_open = self._is_general() and meta.rank == declared.rank
            wanted = meta.shape if is_open else self._inputs[name].shape
            check_input(name, declared.with_shape(wanted), meta)
        if state.tracer is not None and self._model is None:
            return Interpreter(self.program)(*tensors)
        if state.tracer is not None and self._model is not None:
            with using(amp=None):  # a model's precisions were settled when it was saved
                return self._model.call(tensors, self.weights)
        signature = tuple(map(widened, self.declared.values(), [x.meta for x in tensors]))
        shapes = {name: x.meta.shape for name, x in given.items()}
        try:
            return self._runners.find(signature, shapes, self._made)[1](*tensors)
        except ValueError as error:
            for (name, declared), meta in zip(self.declared.items(), signature, strict=True):
                if meta.shape != declared.shape:
                    fits = f"{list(declared.shape)} or one that fits; it has {list(shapes[name])}"
                    hint = f"\n  input {name!r} must have the shape {fits}"
                    raise reworded(error, after=hint) from None
            raise


class TranslatedLayer(Layer):
    """A saved model as a Layer. It has a method for each Program, and it can be trained."""

    def __init__(
        self, programs: Mapping[str, Program | Method], persistable_vars: Mapping[str, Tensor]
    ) -> None:
        super().__init__()
        self._methods = {
            name: x if isinstance(x, Method) else Method(x) for name, x in programs.items()
        }
        for tensor in persistable_vars.values():
            if isinstance(tensor, Parameter):
                self.add_parameter(f"param_{len(self._parameters)}", tensor)
            else:
                self.register_buffer(f"buffer_{len(self._buffers)}", tensor)
        for method in self._methods.values():
            own = {name: persistable_vars[name] for name in method.program.parameters}
            method.program.parameters = own
            method.weights |= own
        self.eval()

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_methods", ()):
            return lambda *inputs, **named: self._run(name, inputs, named)
        return super().__getattr__(name)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """Return the model's output, or a list if it has several."""
        return self._run("forward", inputs, named)

    def program(self, method_name: str = "forward") -> static.Program:
        """Return the Program of a method."""
        return static.Program.from_ir(self._method(method_name).program)[0]

    def _method(self, name: str) -> Method:
        if name not in self._methods:
            raise ValueError(f"the model has no {name!r}, only {list(self._methods)}")
        return self._methods[name]

    def _input_spec(self, method_name: str = "forward") -> list[InputSpec]:
        inputs = self._method(method_name).declared.items()
        return [InputSpec(meta.shape, meta.dtype, name) for name, meta in inputs]

    def _run(self, method_name: str, inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
        method = self._method(method_name)
        names = list(method.declared)
        given = leaves(inputs)
        if len(given) > len(names) or set(names[len(given) :]) != set(named):
            raise ValueError(
                f"the model takes the inputs {names}, but got {len(given) + len(named)}"
            )
        given += [named[name] for name in names[len(given) :]]
        outputs = method([from_data(x) if isinstance(x, np.ndarray) else x for x in given])
        return outputs[0] if len(outputs) == 1 else outputs
