"""The kinds of read from outside the call's objects: variables, files, modules and settings."""

import csv
import importlib.util
import logging
import operator
import os
import sys
from types import FunctionType
from typing import Any

from jaxcache._base.errors import Declined
from jaxcache._base.objections import Cause
from jaxcache._guards import objects
from jaxcache._guards.digest import bindings, files, settings, sources
from jaxcache._guards.model.read import Context, Read
from jaxcache._guards.objects import Absent

_dialect_fields = operator.attrgetter(
    *("delimiter", "doublequote", "escapechar", "lineterminator", "quotechar", "quoting"),
    *("skipinitialspace", "strict"),
)


class Variable(Read):
    template = "environment variable {key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return os.environ.get(key)


class Environment(Read):
    template = "the environment"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return tuple(sorted(os.environ.items()))


class FileContent(Read):
    template = "file {key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return files.or_error(files.content, key)


class FileKind(Read):
    template = "the existence of {key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return files.or_error(files.kind, key)


class FileStatus(Read):
    template = "the size or time of {key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return files.or_error(files.status, key)


class Listing(Read):
    template = "the listing of {key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return files.or_error(files.listing, key)


class Link(Read):
    template = "the link {key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return files.or_error(os.readlink, key)


class WorkingDirectory(Read):
    template = "the working directory"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return files.or_error(lambda _: os.getcwd(), "")


class Findable(Read):
    template = "the presence of module {key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        try:
            return importlib.util.find_spec(key) is not None
        except (ImportError, ValueError) as error:
            return type(error).__name__


class Import(Read):
    template = "the import of {key}"
    step = "{key}"
    is_state = False
    imports = True

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        if context.is_recording:  # The call has tried it. A module that failed would run twice.
            return sys.modules.get(key) or Absent
        try:
            return sys.modules.get(key) or importlib.import_module(key)
        except ImportError:
            return Absent


class TrustedModule(Read):
    """A trusted module that is imported only on demand."""

    template = "library {key}"
    imports = True

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return sources.of_module(key), bindings.of_module(key)


class SourceFile(Read):
    """A module of which the table of libraries, or the user, vouches for a part."""

    template = "library {key}"
    imports = True

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return sources.of_module(key)


class NamedLogger(Read):
    """A logger is made on first use, so making it here is the filling of a memo."""

    template = "the logger {key}"
    step = "{key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return logging.getLogger(key)


class LoggerLevel(Read):
    """Whether a logger takes a level, or with None its own level; and any mocks of its methods."""

    template = "the level of the logger {key[0]}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        name, level = key
        logger = logging.getLogger(name)
        methods = objects.members(logging.Logger).items()
        mocks = tuple(name for name, each in methods if callable(each) and not _is_loggings(each))
        return mocks, logger.getEffectiveLevel() if level is None else logger.isEnabledFor(level)


class RootHandlers(Read):
    """`logging.info` and its like set logging up if the root logger has no handler."""

    template = "the root logger's handlers"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return bool(logging.root.handlers)


class NoException(Read):
    template = "the exception that is being handled"
    is_state = False

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        if sys.exception() is not None:
            raise Declined("it can see the exception that its caller is handling")
        return ()


class CsvDialects(Read):
    template = "a dialect of csv"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        dialects = ((name, _dialect_fields(csv.get_dialect(name))) for name in csv.list_dialects())
        return tuple(dialects), csv.field_size_limit()


class PandasOptions(Read):
    template = "an option of pandas"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return settings.digest(objects.find("pandas._config.config", "_global_config"))


class HashSeed(Read):
    template = "the hash seed"
    cause = Cause.SET_ORDER

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return hash("jaxcache")


class FurtherOptions(Read):
    """The key holds the values. The call never read an option that is not defined yet."""

    template = "an option of JAX's"
    is_condition = True
    is_state = False

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        options = context.describer.framework.options()
        for name, old, shown in key:
            if name in options and settings.digest(options[name]) != old:
                raise Declined(f"JAX option {name}: {shown} -> {options[name]!r}", Cause.CHANGED)
        return ()


def _is_loggings(method: object) -> bool:
    return type(method) is FunctionType and objects.globals_of(method) is vars(logging)
