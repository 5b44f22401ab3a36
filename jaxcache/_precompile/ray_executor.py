"""Ray has no `concurrent.futures.Executor` of its own."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any


class RayExecutor(Executor):
    """Runs each call as a Ray task, with the options of `ray.remote`, such as `num_gpus=1`."""

    def __init__(self, **options: Any) -> None:
        self._options = options

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        import ray

        return ray.remote(fn).options(**self._options).remote(*args, **kwargs).future()
