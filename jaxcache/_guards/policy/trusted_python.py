"""Rule 3: the trusted Python code that is known to be pure, but for the natives that it calls."""

from jaxcache._base.objections import Objection
from jaxcache._guards import objects
from jaxcache._guards.policy import natives, tiers

_PURE_MODULES = objects.words(
    "abc annotationlib argparse array ast base64 bisect bz2 codecs collections _collections_abc "
    "colorsys _compat_pickle _compression compression configparser contextlib contextvars copy "
    "copyreg csv dataclasses datetime decimal difflib dis encodings enum fnmatch fractions "
    "functools __future__ genericpath gettext glob graphlib gzip hashlib heapq importlib "
    "io json keyword locale lzma ntpath numbers opcode operator os pathlib pickle posixpath "
    "pprint _py_warnings random re reprlib shlex stat statistics string struct textwrap tomllib "
    "types typing warnings weakref _weakrefset xml zipfile "
)
_IMPURE_IN_THOSE_MODULES = {
    "abc": "ABCMeta.register",
    "copyreg": "pickle",
    "decimal": "setcontext",
    "importlib": "reload",
    "locale": "setlocale",
    "weakref": "finalize.__init__",
}
_PURE_FUNCTIONS = {
    "inspect": "is* _has* Signature.* Parameter.* BoundArguments.* _ParameterKind.* signature "
    "_signature* _descriptor_get unwrap get_annotations getfullargspec getargs getcallargs getmro "
    "formatannotation getattr_static _static* _check* _shadowed* _is_type getmembers* _getmembers "
    "classify_class_attrs getdoc cleandoc _finddoc _findclass _rewrite_star_unpack",
    "logging": "getLogger Manager.* PlaceHolder.* Filterer.__init__ Logger.__init__ "
    "Logger.getChild debug info warning error critical exception log Logger.debug Logger.info "
    "Logger.warning Logger.error Logger.critical Logger.exception Logger.log Logger.isEnabledFor "
    "Logger.getEffectiveLevel getLevelName Logger._log LoggerAdapter.* _acquireLock _releaseLock",
    "shutil": "get_terminal_size",
    "threading": "RLock",
    "urllib.parse": "*",
    "uuid": "UUID.* uuid3 uuid5",
}
_READS_ITS_CALLER = ("numpy.matrixlib.defmatrix", "_from_string")
_LOADS_FILES_NATIVELY = ("scipy.datasets", "scipy.io._fast_matrix_market", "numpy.ctypeslib")

SHARED_STATE = (("sys", "argv"), ("os", "environ"))
"""The globals that trusted code reads, and that programs and their tests replace."""


def objection(module: str, qualname: str) -> Objection | None:
    if (module, qualname) == _READS_ITS_CALLER:
        return natives.describe(module, qualname, "code that reads its caller's variables")
    if module.startswith(_LOADS_FILES_NATIVELY):
        return natives.describe(module, qualname, "code that reads files natively")
    if not tiers.is_standard(module):
        return None
    is_listed = any(
        qualname.startswith(name[:-1]) if name[-1] == "*" else qualname.partition(".<")[0] == name
        for name in _PURE_FUNCTIONS.get(module, "").split()
    )
    package = module.partition(".")[0].removeprefix("_frozen_").removesuffix("_external")
    is_impure = qualname in _IMPURE_IN_THOSE_MODULES.get(module, "").split() or "metadata" in module
    if is_listed or (package in _PURE_MODULES and not is_impure):
        return None
    return natives.describe(module, qualname, "code that is not known to be pure")
