"""A run in words: what the cache did, what was still spent, and which setting would help."""

from jaxcache._base.events import Stats

_WORTH_SAYING = 0.1  # seconds


def in_full(stats: Stats) -> str:
    return f"jaxcache: {_counts(stats)}\njaxcache: {_spent(stats)} {advice(stats)}".rstrip()


def _counts(stats: Stats) -> str:
    def some(number: int, singular: str, plural: str) -> str:
        return f"{number} {singular if number == 1 else plural}"

    hits = f"{some(stats.hits, 'hit', 'hits')} ({stats.traces_skipped} without tracing)"
    bypasses = f", {some(stats.bypasses, 'bypass', 'bypasses')}" if stats.bypasses else ""
    misses = some(stats.misses, "miss", "misses")
    return f"{hits}, {misses}{bypasses}, {stats.seconds_saved:.1f} s saved"


def _spent(stats: Stats) -> str:
    return (
        f"spent {stats.trace_seconds:.1f} s tracing, {stats.lower_seconds:.1f} s lowering, "
        f"{stats.compile_seconds:.1f} s compiling and {stats.load_seconds:.1f} s loading."
    )


def advice(stats: Stats) -> str:
    setting, seconds = max(stats.spared_by.items(), key=lambda item: item[1], default=("", 0.0))
    return f"{setting} could spare up to {seconds:.1f} s." if seconds >= _WORTH_SAYING else ""
