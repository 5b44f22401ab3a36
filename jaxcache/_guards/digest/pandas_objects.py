"""What counts in a DataFrame, a Series or an Index, whose own attributes are native or caches."""

import sys
from typing import Any

from jaxcache._guards import objects
from jaxcache._guards.digest import arrays


@objects.cached_by_address
def is_pandas_class(cls: type) -> bool:
    pandas = objects.loaded("pandas") or {}
    classes = tuple(pandas[name] for name in ("DataFrame", "Series", "Index") if name in pandas)
    return any(base is each for base in objects.mro(cls) for each in classes)


def contents(value: Any) -> tuple[Any, ...]:
    pandas = sys.modules["pandas"]
    if isinstance(value, pandas.Index):
        return _index(value)
    is_frame = isinstance(value, pandas.DataFrame)
    columns = (column for _, column in value.items()) if is_frame else (value,)
    assigned = tuple(item for item in vars(value).items() if item[0] not in _internal_names(value))
    labels = tuple(map(_index, value.axes)), None if is_frame else value.name
    settings = tuple(value.attrs.items()), value.flags.allows_duplicate_labels
    return type(value), labels, tuple(map(_values, columns)), assigned, settings


def _internal_names(value: Any) -> set[str]:
    return {*value._internal_names_set, "_attrs"}


def _index(index: Any) -> tuple[Any, ...]:
    levels = tuple(map(_index, getattr(index, "levels", ())))
    frequency = getattr(index, "freqstr", None)
    return type(index), tuple(index.names), frequency, levels, _values(index)


def _values(column: Any) -> tuple[Any, ...]:
    dtype = column.dtype
    if dtype.name == "category":
        return _index(dtype.categories), dtype.ordered, arrays.content_digest(column.array.codes)
    kind = type(dtype), dtype.name, getattr(dtype, "storage", None)
    if objects.class_name(type(dtype))[0].startswith("numpy") and not dtype.hasobject:
        return kind, arrays.content_digest(column.to_numpy())
    return kind, tuple(column.to_numpy(object).tolist())
