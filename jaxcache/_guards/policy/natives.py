"""Rule 3: the native code that is known to be pure. All other native code declines."""

import builtins
import csv
import ctypes
import datetime
import functools
import inspect
import io
import os
import pickle
import sys
import threading
from types import (
    BuiltinFunctionType,
    FrameType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    TracebackType,
)
from typing import Any

from jaxcache._base.objections import Cause, Objection
from jaxcache._guards import objects, patches
from jaxcache._guards.policy import libraries, tiers
from jaxcache._guards.policy.tiers import Tier

_PURE_STANDARD_MODULES = objects.words(
    "_abc array _ast ast binascii _bisect _blake2 builtins _bz2 cmath _codecs _collections "
    "collections _contextvars _csv _datetime datetime _decimal decimal _elementtree errno "
    "_functools functools _hashlib _heapq _io io itertools _json _lzma math _md5 _operator "
    "operator pyexpat _random re _sha1 _sha2 _sha256 _sha3 _sha512 _sre _stat _statistics _string "
    "_struct types _typing typing unicodedata _warnings _weakref weakref zlib "
)
_IMPURE_IN_THOSE_MODULES = (
    *(builtins.input, builtins.breakpoint, builtins.__import__, io.FileIO, io.open_code),
    *(csv.register_dialect, csv.unregister_dialect, csv.field_size_limit),
)
_PURE_PACKAGES = (
    *("ml_dtypes", "numpy.dtypes", "numpy.fft", "numpy.linalg", "numpy.random._generator"),
    *(f"numpy.random.{name}" for name in ("bit_generator", "_mt19937", "_pcg64", "_philox")),
    *("numpy.random._sfc64", "scipy._lib", "scipy._cyutility"),
    *(f"scipy.{name}" for name in ("cluster", "fft", "integrate", "interpolate", "linalg")),
    *(f"scipy.{name}" for name in ("ndimage", "optimize", "signal", "sparse", "spatial")),
    *("scipy.special", "scipy.stats"),
    *(f"pandas._libs.{name}" for name in ("algos", "arrays", "groupby", "hashtable", "index")),
    *(f"pandas._libs.{name}" for name in ("indexing", "internals", "interval", "join", "lib")),
    *(f"pandas._libs.{name}" for name in ("missing", "ops", "ops_dispatch", "properties")),
    *("pandas.api.types", "pandas._libs.reshape", "pandas._libs.tslib", "pandas._libs.tslibs"),
)
"""Numerical code. Where pandas asks for the time, it does so through a method that has a trap."""
_PURE_NUMPY_FUNCTIONS = (
    "arange array asanyarray asarray ascontiguousarray asfortranarray bincount busday_count "
    "c_einsum can_cast compare_chararrays concatenate copyto correlate correlate2 count_nonzero "
    "datetime_as_string datetime_data dot dragon4_positional dragon4_scientific empty empty_like "
    "format_longfloat from_dlpack frombuffer fromiter frompyfunc fromstring inner interp "
    "interp_complex issubdtype lexsort matmul may_share_memory min_scalar_type nested_iters "
    "normalize_axis_index packbits promote_types putmask ravel_multi_index result_type scalar "
    "shares_memory unpackbits unravel_index vdot where zeros _array_converter _get_extobj_dict "
    "_make_extobj _monotonicity _place _reconstruct _unique_hash _vec_string "
    "_discover_array_parameters _finfo_get_realdtype _populate_finfo_constants"
)
_PURE_BY_NAME = {
    "sys": "exc_info exception getrecursionlimit getsizeof intern getdefaultencoding version_info "
    "getfilesystemencoding getfilesystemencodeerrors flags float_info int_info audit",
    "time": "sleep",
    "gc": "collect",
    "_thread": "allocate_lock lock RLock _local",
    "_pickle": "dump dumps Pickler PickleBuffer",
    "pickle": "PickleBuffer",
    "posix": "fspath _path_normpath _path_splitroot_ex DirEntry",
    "nt": "fspath _path_normpath _path_splitroot_ex DirEntry",
    "os": "stat_result terminal_size",
    "numpy.random": "RandomState Generator default_rng",
    "numpy.random.mtrand": "RandomState",
    **dict.fromkeys(
        [
            "numpy",
            "numpy._core.multiarray",
            "numpy._core._multiarray_umath",
            "numpy.lib.array_utils",
        ],
        _PURE_NUMPY_FUNCTIONS,
    ),
}
# Trusted code uses these to name things, to keep threads apart, on a file that has a guard, or to
# call an argument's own method, as `np.reshape` does.
_PURE_IN_TRUSTED_HANDS = {
    "sys": "_getframe _getframemodulename",
    "_thread": "get_ident",
    "builtins": "__import__",
    "posix": "fstat get_terminal_size",
    "_imp": "acquire_lock release_lock",
    "numpy": "fromfile datetime64",
    "numpy._core._multiarray_umath": "fromfile _load_from_filelike _wrapfunc _wrapit",
}
OBSERVED = (
    *(open, os.stat, os.lstat, os.listdir, os.scandir, os.getcwd, os.getcwdb, os.readlink),
    *(pickle.load, pickle.loads),
)
"""These read the outside in a way that a guard can stand for, if we see their arguments."""

_PURE_DATE_MEMBERS = objects.words(
    "astuple combine ctime date day dst fold fromisocalendar fromisoformat fromordinal hour "
    "isocalendar isoformat isoweekday max microsecond min minute month replace resolution second "
    "strftime strptime time timetuple timetz toordinal tzinfo tzname utcfromtimestamp utcoffset "
    "utctimetuple weekday year"
)
_PARTLY_PURE: dict[type, tuple[frozenset[str], str]] = {
    datetime.date: (_PURE_DATE_MEMBERS, "reads the clock"),
    datetime.datetime: (_PURE_DATE_MEMBERS, "reads the clock"),
    os.DirEntry: (
        objects.words("name path is_dir is_file is_symlink is_junction"),
        "reads sizes or times through os.scandir",
    ),
    functools._lru_cache_wrapper: (frozenset(), "manages a memo"),
}
"""Native classes, each with its pure public members and what the others do."""
IMPURE_MEMBERS = {
    (cls, name): what
    for cls, (pure, what) in _PARTLY_PURE.items()
    for name in objects.members(cls)
    if not name.startswith("_") and name not in pure
}
INTROSPECTION = {
    (FunctionType, "__globals__"): "reads a function's globals",
    (type, "__subclasses__"): "lists subclasses",
    (TracebackType, "tb_frame"): "inspects the stack",
    (GeneratorType, "gi_frame"): "inspects the stack",
}
"""Through these, watched code would get at old objects in ways that no guard follows."""
FRAME_MEMBERS = [name for name in objects.members(FrameType) if not name.startswith("_")]
FRAME_GETTERS = (sys._getframe, inspect.currentframe)
MAX_FRAME_DEPTH = 3
"""JAX's own frames are always that deep, so such a call shows nothing of the stack's size."""

_WHAT_IT_DOES = {
    "time": "reads the clock",
    "datetime64": "reads the clock",
    "socket": "uses the network",
    "_socket": "uses the network",
    "threading": "uses another thread",
    "concurrent": "uses another thread",
    "subprocess": "starts a process",
    "urandom": "draws on the system's randomness",
    "_getframe": "inspects the stack",
    "currentframe": "inspects the stack",
}
LOCK = type(threading.Lock())
LOCK_PROBES = ("acquire", "release", "locked")
"""These show a lock's state, or leave it changed. A `with` does neither."""
NULL_DEVICE = os.devnull
_HAS_VECTORCALL = 1 << 11
_GET_BUFFER = 1  # `Py_bf_getbuffer`
_get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(
    ("PyType_GetSlot", ctypes.pythonapi)
)
_FUNCTION_TYPES = ("cython_function_or_method", "fused_cython_function", "nb_func", "nb_method")


def name_of(value: Any) -> tuple[str, str] | None:
    """The module and name of a native function or class that is bound to no object."""
    cls = type(value)
    if cls is BuiltinFunctionType:
        owner = value.__self__
        if objects.is_module(owner):
            return str(objects.own_dict(owner).get("__name__")), value.__name__
        is_unbound = owner is None or type(owner).__name__.startswith(("pybind11", "PyCapsule"))
        return (str(value.__module__), value.__qualname__) if is_unbound else None
    if issubclass(cls, type):
        return objects.class_name(value) if objects.is_native(value) else None
    kind = objects.own_name(cls)
    if kind in _FUNCTION_TYPES:
        return str(value.__module__), value.__qualname__
    if kind == "_ArrayFunctionDispatcher" or (kind == "ufunc" and "(" not in value.__name__):
        return _home_of_ufunc(value), value.__name__
    return None


def _home_of_ufunc(value: Any) -> str:
    homes = (getattr(value, "__module__", ""), "numpy", "scipy.special", "numpy._core.umath")
    return next((h for h in homes if objects.find(h, value.__name__) is value), homes[0] or "")


def objection(value: Any, in_trusted_hands: bool = False) -> Objection | None:
    """Why no guard can stand for a call of this native function or class. None if it is pure."""
    module, name = name_of(value) or ("", "")
    is_pure = (
        name in _PURE_BY_NAME.get(module, "").split()
        or (in_trusted_hands and name in _PURE_IN_TRUSTED_HANDS.get(module, "").split())
        or (_is_pure_standard if tiers.is_standard(module) else _is_pure_package)(
            value, module, name
        )
        or tiers.is_vouched(module, name)
    )
    return None if is_pure else describe(module, name, "native code that is not known to be pure")


def _is_pure_standard(value: Any, module: str, name: str) -> bool:
    # An extension's class that names no module is said to be in `builtins`.
    is_static_class = objects.is_class(value) and not value.__flags__ & patches.HEAP_TYPE
    if module == "builtins" and objects.find(module, name) is not value and not is_static_class:
        return False
    is_impure = any(value is each for each in (*_IMPURE_IN_THOSE_MODULES, *OBSERVED))
    return module in _PURE_STANDARD_MODULES and not is_impure


def _is_pure_package(value: Any, module: str, name: str) -> bool:
    tier = tiers.of_module(module)
    if tier is Tier.WATCHED:
        is_dispatcher = libraries.kind(module, name) is libraries.Kind.DISPATCHER
        return is_dispatcher or libraries.kind(module, "") is libraries.Kind.PURE_NATIVE
    # A ufunc computes element by element, and a dispatcher hands on to Python or to NumPy's core.
    is_arithmetic = objects.own_name(type(value)) in ("ufunc", "_ArrayFunctionDispatcher")
    is_data_type = module == "numpy" and objects.is_class(value) and name != "datetime64"
    is_listed = f"{module}.".startswith(tuple(f"{each}." for each in _PURE_PACKAGES))
    return tier is Tier.CORE or is_arithmetic or is_data_type or is_listed


def objection_to_method(method: BuiltinFunctionType) -> Objection | None:
    """The same for a native method that was bound before the watch, and so passes no trap."""
    owner, name = method.__self__, method.__name__
    if is_standard_stream(owner):
        text = f"it holds {name} of a standard stream, where its calls cannot be seen"
        return Objection(text, Cause.NATIVE_STATE)
    for cls in objects.mro(owner if objects.is_class(owner) else type(owner)):
        if objects.is_native(cls):
            if what := IMPURE_MEMBERS.get((cls, name)) or INTROSPECTION.get((cls, name)):
                return Objection(f"it {what} ({name})", Cause.IMPURE)
            if name in objects.members(cls):
                return objection(cls, in_trusted_hands=True)
    return None


def describe(module: str, name: str, otherwise: str) -> Objection:
    if what := _WHAT_IT_DOES.get(name) or _WHAT_IT_DOES.get(module.partition(".")[0]):
        return Objection(f"it {what} ({module}.{name})", Cause.IMPURE)
    return Objection(f"it calls {otherwise} ({module}.{name})", Cause.NATIVE_CALL)


def is_field(member: object) -> bool:
    """Whether a native class's member gives plain state, as opposed to being a method."""
    return issubclass(type(member), GetSetDescriptorType | MemberDescriptorType | property)


def is_usable_past_traps(value: object) -> bool:
    """Whether it has a buffer, or is called in a way that does not look `__call__` up."""
    return bool(type(value).__flags__ & _HAS_VECTORCALL) or has_buffer(type(value))


def has_buffer(cls: type) -> bool:
    """Whether NumPy can read its instances' memory."""
    return bool(_get_slot(cls, _GET_BUFFER))


def is_observed(value: object) -> bool:
    return any(value is native for native in OBSERVED)


def global_generators() -> list[Any]:
    found = (objects.find("random", "_inst"), objects.find("numpy.random.mtrand", "_rand"))
    return [generator for generator in found if generator is not None]


def is_global_generator(value: object) -> bool:
    return objects.own_name(type(value)) in ("Random", "RandomState") and any(
        value is each for each in global_generators()
    )


def is_standard_stream(value: object) -> bool:
    return value is sys.stdout or value is sys.stderr
