"""`cupy.ndarray`, its functions and its ufuncs. An array's memory is the NumPy array `_host`."""

import ctypes
import functools
import operator
import types

import numpy as np
import scipy.special

from tests.gpu.standin import cuda

MODULES = {}
_DTYPES = frozenset("?bBhHiIlLqQeEfdFD")  # E is bfloat16
_TAKE_HOST_DATA = {"array", "asarray", "ascontiguousarray", "asanyarray"}
_TAKE_NO_ARRAY = {"arange", "empty", "eye", "full", "identity", "indices", "linspace", "ones"}
_TAKE_NO_ARRAY |= {"result_type", "can_cast", "tri", "tril_indices", "triu_indices", "zeros"}
_GIVE_HOST_DATA = {"item", "tolist", "tobytes", "ndim", "shape", "size", "result_type"}
# These launch nothing, so they work whichever device is current.
_VIEWS = {"broadcast_to", "diagonal", "moveaxis", "squeeze", "swapaxes", "transpose", "view"}
_VIEWS |= _GIVE_HOST_DATA | {"may_share_memory", "as_strided"}
# The dtypes of `ufunc.at`, which needs an atomic instruction.
_ATOMIC = {"add": "iIlLqQefd", "subtract": "iI", "maximum": "iIlLqQfd", "minimum": "iIlLqQfd"}


class Divergence(AssertionError):
    """CuPy would raise nothing here, and give a wrong answer."""


def wrapped(value, device=None, is_new=True):
    """Return NumPy's answer as CuPy gives it: on the device, and with 0-d arrays for scalars."""
    if isinstance(value, (tuple, list)):
        return (list if isinstance(value, list) else tuple)(wrapped(x, device) for x in value)
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    array = object.__new__(ndarray)
    array._host = np.asarray(value)
    if array.dtype.char not in _DTYPES:
        raise ValueError(f"Unsupported dtype {array.dtype}")
    array.device = device or cuda.Device()
    if array._host.flags.owndata and is_new:
        cuda.get_default_memory_pool()._track(array._host)
    return array


def unwrapped(value, launches=True):
    """Return an argument as NumPy takes it, unless CuPy's kernels would not."""
    if isinstance(value, ndarray):
        if launches and value.device.id != cuda.runtime.getDevice():
            raise ValueError(
                f"The device where the array resides ({value.device.id}) is different from the "
                f"current device ({cuda.runtime.getDevice()})."
            )
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if type(value) in (tuple, list):
        return type(value)(unwrapped(item, launches) for item in value)
    return value


def _first_array(value):
    if type(value) in (tuple, list):
        return next((found for x in value if (found := _first_array(x)) is not None), None)
    return value if isinstance(value, ndarray) else None


def _without_index_errors(model, *args, **kwargs):
    try:
        return model(*args, **kwargs)
    except IndexError as error:
        if "out of bounds" in str(error) and not isinstance(error, np.exceptions.AxisError):
            raise Divergence(f"CuPy wraps an array of indices around: {error}") from None
        raise


def method(name):
    return lambda array, *args, **kwargs: getattr(array, name)(*args, **kwargs)


def function(name, model, parameters):
    """Return CuPy's form of the NumPy function or method `model`."""
    most = len(parameters) + (getattr(model, "__name__", "") == "<lambda>")
    most = np.inf if any(word.startswith("*") for word in parameters) else most

    def call(*args, **kwargs):
        if len(args) > most or not (set(kwargs) <= set(parameters) or "kwargs" in parameters):
            raise TypeError(f"cupy's {name} takes only {parameters}, not {list(kwargs)}")
        if name in _TAKE_HOST_DATA and _first_array(args[0]) is None:
            kwargs.pop("blocking", None)
            return wrapped(model(np.array(args[0]), *args[1:], **kwargs))
        first = _first_array(args[: 2 if name == "einsum" else 1])
        if first is None and name not in _TAKE_NO_ARRAY:
            raise TypeError(f"cupy's {name} needs a cupy.ndarray, not {type(args[0])}")
        if name in ("sort", "argsort") and kwargs.get("kind") not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        if name.endswith("_like") and not kwargs.get("shape"):
            kwargs.pop("shape", None)  # CuPy takes () and 0 for no shape given
        if name == "argsort":
            kwargs["kind"] = "stable"
        if name == "searchsorted" and not isinstance(args[1], ndarray):
            raise NotImplementedError("Only int or ndarray are supported for v")
        if name == "lexsort" and not isinstance(args[0], ndarray):
            raise TypeError("cupy's lexsort needs its keys in one array")
        launches = name not in _VIEWS
        given = {key: unwrapped(value, launches) for key, value in kwargs.items()}
        answer = _without_index_errors(model, *unwrapped(args, launches), **given)
        if name in _GIVE_HOST_DATA:
            return answer
        if first is not None and answer is first._host:
            return first
        if name == "broadcast_arrays":
            answer = [_writeable(view) for view in answer]
        elif isinstance(answer, np.ndarray) and not answer.flags.writeable:
            answer = _writeable(answer)
        return wrapped(answer, None if launches else first.device)

    call.__name__ = name
    return call


def _check_apart(target, source):
    is_memcpy = target.flags.c_contiguous and source.flags.c_contiguous
    is_shifted = target.shape == source.shape and target.data.ptr != source.data.ptr
    if is_memcpy and is_shifted and np.may_share_memory(target._host, source._host):
        raise Divergence("CuPy would use a memcpy between overlapping arrays")


def on_device_of_first(launch):
    def call(array, *args, **kwargs):
        if isinstance(array, ndarray) and isinstance(args[0], ndarray):
            _check_apart(array, args[0])
        with array.device if isinstance(array, ndarray) else cuda.Device():
            return launch(array, *args, **kwargs)

    return call


def _writeable(view):
    """CuPy has no read-only arrays."""
    interface = view.__array_interface__
    face = {**interface, "data": (interface["data"][0], False), "typestr": f"V{view.itemsize}"}
    face["descr"] = [("", face["typestr"])]  # NumPy 2.1.0 crashes without it
    return np.asarray(types.SimpleNamespace(__array_interface__=face, base=view)).view(view.dtype)


def _fmod(x, y, **options):
    """CuPy takes integers through float64."""
    answer = np.fmod(x, y, **options)
    if answer.dtype.kind not in "iu":
        return answer
    return np.fmod(x, y, dtype=np.float64).astype(answer.dtype)


def _scaled(unscaled):
    """CuPy scales a Bessel function after it has overflowed."""
    return lambda x, **options: np.exp(-abs(x)) * getattr(scipy.special, unscaled)(x, **options)


def _flushed(x):
    if getattr(x, "dtype", None) != np.float32:
        return x
    return np.where(abs(x) < np.finfo(np.float32).tiny, x * 0, x)


_UNLIKE_NUMPY = {"fmod": _fmod, "i0e": _scaled("i0"), "i1e": _scaled("i1")}


class ufunc:
    def __init__(self, name, model, loops):
        self.__name__, self._model = name, model
        self._loops = [loop.partition("->")[0] for loop in loops]

    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        if any(isinstance(x, (list, tuple)) for x in args):
            raise TypeError("Unsupported type <class 'list'>")
        args, out = unwrapped(args), unwrapped(out)
        count = len(self._loops[0])
        if not any(all(map(_fits, args[:count], loop)) for loop in self._loops):
            raise TypeError(f"Wrong type of arguments for cupy_{self.__name__}")
        if not isinstance(self._model, np.ufunc):
            return wrapped(self._model(*args))
        options = {"casting": casting, "dtype": dtype, "order": "C"}
        with np.errstate(all="ignore"):
            if "-ftz=true" in cuda.compiler._compile_module_with_cache("", ()):
                args = list(map(_flushed, args))
            compute = _UNLIKE_NUMPY.get(self.__name__, self._model)
            answer = compute(*args, **options, **({} if out is None else {"out": out}))
        return wrapped(answer, is_new=out is None)

    def _only_for(self, names, method):
        if self.__name__ not in names:
            raise NotImplementedError(f"`cupy_{self.__name__}.{method}` is not supported yet")

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        self._only_for(("add", "multiply"), "reduce")
        return (array.sum if self.__name__ == "add" else array.prod)(axis, dtype, out, keepdims)

    def accumulate(self, array, axis=0, dtype=None, out=None):
        self._only_for(("add", "multiply"), "accumulate")
        return (array.cumsum if self.__name__ == "add" else array.cumprod)(axis, dtype, out)

    def at(self, a, indices, b=None):
        self._only_for(_ATOMIC, "at")
        if a.dtype.char not in _ATOMIC[self.__name__]:
            raise TypeError(f"cupy.{self.__name__}.at does not support {a.dtype}")
        values = np.asarray(unwrapped(b), a.dtype)
        _without_index_errors(self._model.at, unwrapped(a), _index(indices)[0], values)


def _fits(operand, code):
    if code == "E":
        return getattr(operand, "dtype", np.dtype("e")).char == "E"
    if isinstance(operand, (np.ndarray, np.generic)):
        return np.can_cast(operand.dtype, code)
    return np.can_cast(np.result_type(operand, np.dtype(code)), code)


def _index(key):
    """Return an index as NumPy takes it, and whether it has arrays. Those may be the host's."""
    items = key if isinstance(key, tuple) else (key,)
    has_arrays = any(isinstance(item, (ndarray, np.ndarray, list)) for item in items)
    return tuple(unwrapped(x) if isinstance(x, ndarray) else x for x in items), has_arrays


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        if memptr is None:
            host = np.empty(shape, dtype, order)
        else:
            host = np.ndarray(shape, dtype, memptr.mem, memptr._offset, strides, order)
        vars(self).update(vars(wrapped(host, memptr and memptr.device)))

    @property
    def data(self):
        owner = self._host
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        return MemoryPointer(owner, self._host.ctypes.data - owner.ctypes.data, self.device)

    @property
    def flags(self):
        names = ("c_contiguous", "f_contiguous", "owndata")
        return types.SimpleNamespace(**{name: getattr(self._host.flags, name) for name in names})

    @property
    def __cuda_array_interface__(self):
        face = self._host.__array_interface__
        return {key: face[key] for key in ("shape", "typestr", "descr", "strides", "data")} | {
            "stream": cuda.get_current_stream().ptr or 1,
            "version": 3,
        }

    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is None:
            return self._host.copy(order)
        np.copyto(out, self._host, "no")
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set needs a numpy.ndarray of the same dtype and shape")
        if not (self._host.flags.c_contiguous or self._host.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        np.copyto(self._host, arr)

    def reshape(self, *shape, order="C"):
        host = self._host.reshape(*shape, order=order)
        if host.size and not np.may_share_memory(host, self._host):
            unwrapped(self)
        return wrapped(host, self.device)

    def view(self, dtype=None):
        return wrapped(self._host.view(np.dtype(dtype or self.dtype)), self.device)

    def __getitem__(self, key):
        index, has_arrays = _index(key)
        if has_arrays:
            return wrapped(_without_index_errors(unwrapped(self).__getitem__, index).copy())
        is_open = any(item is ... for item in index)
        return wrapped(self._host[index if is_open else (*index, ...)], self.device)

    def __setitem__(self, key, value):
        index, has_arrays = _index(key)
        host = unwrapped(self)
        if not has_arrays:
            if not isinstance(value, ndarray) and np.ndim(value):
                raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
            if isinstance(value, ndarray):
                _check_apart(self[key], value)
            host[index] = unwrapped(value) if isinstance(value, ndarray) else value
            return
        # Of two writes to one element any may win. NumPy lets the last, so here the first does.
        places = np.arange(host.size).reshape(host.shape)
        places = np.asarray(_without_index_errors(places.__getitem__, index))
        values = unwrapped(value) if isinstance(value, ndarray) else np.asarray(value)
        host.flat[places.ravel()[::-1]] = np.broadcast_to(values, places.shape).ravel()[::-1]

    def __iter__(self):
        return (self[n] for n in range(len(self)))

    def __array__(self, dtype=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, model, method, *inputs, **kwargs):
        homes = (MODULES["cupy"], MODULES["cupyx.scipy.special"])
        found = next(filter(None, [getattr(home, model.__name__, None) for home in homes]), None)
        if found is None or any(isinstance(x, (list, tuple)) for x in inputs):
            return NotImplemented
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return (found if method == "__call__" else getattr(found, method))(*inputs, **kwargs)

    def __array_function__(self, model, types, args, kwargs):
        home = MODULES.get(model.__module__.replace("numpy", "cupy"))
        found = getattr(home, model.__name__, None)
        return NotImplemented if found in (None, model) else found(*args, **kwargs)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        capsule = self._host.__dlpack__()
        _dlpack_device(capsule)[:] = self.__dlpack_device__()
        return capsule

    def __reduce__(self):
        return array, (self.get(),)

    def __deepcopy__(self, memo):
        with self.device:
            return self.copy()


class MemoryPointer:
    """An address, which is of real memory on the host."""

    def __init__(self, mem, offset, device):
        self.mem, self._offset, self.device = mem, offset, device
        self.ptr, self.device_id = mem.ctypes.data + offset, device.id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self._offset + offset, self.device)


def _operator(name, is_reflected=False, is_in_place=False):
    def call(x, *others):
        if others and not isinstance(others[0], (ndarray, np.ndarray, np.generic, *_NUMBERS)):
            return NotImplemented
        found = getattr(MODULES["cupy"], name)
        if is_in_place:
            found(x, *others, out=x)
            return x
        return found(*others, x) if is_reflected else found(x, *others)

    return call


def _on_host(convert):
    return lambda x, *args: convert(x._host, *args)


def _view(name):
    return property(lambda x: wrapped(getattr(x._host, name), x.device, is_new=False))


_NUMBERS = (int, float, complex)
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
_BINARY |= {"floordiv": "floor_divide", "mod": "remainder", "pow": "power", "matmul": "matmul"}
_BINARY |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_BINARY |= {"lshift": "left_shift", "rshift": "right_shift"}
_OTHERS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_OTHERS |= {"eq": "equal", "ne": "not_equal", "divmod": "divmod", "invert": "invert"}
_OTHERS |= {"neg": "negative", "pos": "positive", "abs": "absolute"}
for _short, _name in _BINARY.items():
    setattr(ndarray, f"__r{_short}__", _operator(_name, is_reflected=True))
    setattr(ndarray, f"__i{_short}__", _operator(_name, is_in_place=True))
for _short, _name in (_BINARY | _OTHERS).items():
    setattr(ndarray, f"__{_short}__", _operator(_name))
for _convert in (bool, int, float, complex, len, repr, str, format):
    setattr(ndarray, f"__{_convert.__name__}__", _on_host(_convert))
for _name in ("shape", "dtype", "strides", "ndim", "size", "itemsize", "nbytes"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_host.{_name}")))
for _name in ("T", "mT", "real", "imag"):
    setattr(ndarray, _name, _view(_name))


def array(obj):
    return MODULES["cupy"].array(obj)


def _dlpack_device(capsule):
    """Return the type and the number of the device, which follow a DLTensor's data pointer."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return (ctypes.c_int32 * 2).from_address(address + 8)


def _from_dlpack(array, *, device=None, copy=None):
    capsule = array.__dlpack__(stream=1) if hasattr(array, "__dlpack_device__") else array
    kind, number = _dlpack_device(capsule)
    if kind != 2:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    _dlpack_device(capsule)[:] = 1, 0
    host = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **options: capsule))
    return wrapped(_writeable(host), cuda.Device(number))


# What is neither a function with a signature nor a ufunc in CuPy, or is not in NumPy.
OWN = {
    "ndarray": ndarray,
    "matmul": function("matmul", functools.partial(np.matmul, order="C"), ["x1", "x2", "out"]),
    "from_dlpack": _from_dlpack,
}
