"""fsspec's clients, and what the errors of those for S3 and GCS mean."""

import errno
from typing import Any

from jaxcache._base.signals import unless_signalled


def is_gcs(url: str) -> bool:
    return url.startswith(("gs://", "gcs://"))


def import_for(url: str) -> None:
    try:
        import fsspec
    except ImportError:
        raise ImportError("a remote needs jaxcache's extra `remote`") from None
    fsspec.get_filesystem_class(fsspec.core.split_protocol(url.rpartition("::")[2])[0])


def open_for(url: str) -> tuple[Any, str]:
    """The client, and the URL's path as it spells it."""
    import fsspec

    if is_gcs(url):
        # gcsfs's default class first asks what type the bucket has, by gRPC and with retries.
        from gcsfs.core import GCSFileSystem

        return GCSFileSystem(), GCSFileSystem._strip_protocol(url)
    return fsspec.url_to_fs(url)


def require_bucket(filesystem: Any, folder: str, miss: FileNotFoundError) -> None:
    """Raise if the miss is for want of the bucket. S3 says so; GCS's client drops that part."""
    if "bucket does not exist" in f"{miss} {miss.__cause__}":
        raise miss
    if "gs" in filesystem.protocol:
        bucket = folder.partition("/")[0]
        try:
            filesystem.call("GET", "b/{}/o", bucket, maxResults=1, prefix="jaxcache-none")
        except FileNotFoundError:
            raise FileNotFoundError("The specified bucket does not exist") from None
        except unless_signalled(OSError) as error:
            if not is_denial(error):
                raise


def is_denial(error: BaseException) -> bool:
    """Whether good credentials lack a right. s3fs raises PermissionError for bad ones too."""
    if response := getattr(error.__cause__, "response", None):
        return isinstance(response, dict) and response["Error"]["Code"] in ("AccessDenied", "403")
    return isinstance(error, PermissionError) or str(error).startswith("Forbidden")


def is_past_the_end(error: Exception) -> bool:
    is_s3s = getattr(error, "errno", None) == errno.EINVAL and "range" in str(error)
    return is_s3s or getattr(error, "code", None) == 416
