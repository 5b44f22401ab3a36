"""From a shortcut to a program that can be called."""

from typing import NamedTuple

from jaxcache._adapter import custom_calls, toolchain
from jaxcache._adapter.programs import CallingConvention, Runner
from jaxcache._base.errors import Declined, objection_for
from jaxcache._base.objections import Objection
from jaxcache._base.signals import unless_signalled
from jaxcache._compile.key import digest_of
from jaxcache._compile.loader import Loader
from jaxcache._guards.effects import output
from jaxcache._shortcut import payload
from jaxcache._shortcut.records import Shortcut


class Followed(NamedTuple):
    runner: Runner
    key: str
    seconds_spared: float
    check_seconds: float
    outputs: list[output.Output]
    outputs_of_lowering: int


def follow(loader: Loader, shortcut: Shortcut) -> Followed | Objection:
    """Load the shortcut's program, or return the reason that it cannot be loaded."""
    header = shortcut.header
    try:
        convention, outputs = payload.loads(shortcut.payload, shortcut.found)
        output.require_replayable(outputs)
        if hardware(convention) != header["hardware"]:
            raise Declined("its shortcut is for other hardware")
        custom_calls.prepare(convention.targets, convention.backend.platform)
        place = (convention.backend, convention.devices, None, convention.host_callbacks)
        loaded = loader.load(header["key"], *place)
        if isinstance(loaded, str):
            loader.store.remove(shortcut.name)
            raise Declined(loaded or "its program was evicted")
        runner = Runner.of(convention, loaded.executable)
    except unless_signalled(Exception) as error:
        return objection_for(error)
    return Followed(
        runner,
        header["key"],
        header["trace_seconds"] + loaded.compile_seconds,
        shortcut.check_seconds,
        outputs,
        header["outputs_of_lowering"],
    )


def hardware(convention: CallingConvention) -> str:
    return digest_of(toolchain.environment_parts(convention.backend, convention.devices))
