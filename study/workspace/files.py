"""Files in a folder or on S3. Each is replaced whole, so that a reader or a crash never meets half of one."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from search_spaces.errors import InputError

if TYPE_CHECKING:
    from upath import UPath

Location: TypeAlias = "Path | UPath"
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "afs", "lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "fuse.")


def locate(address: str | Path) -> Location:
    """Return the folder or S3 location that an address names. Raises InputError for any other kind of address."""
    if "://" not in str(address):
        return Path(address).expanduser().resolve()
    scheme, _, rest = str(address).partition("://")
    if scheme != "s3" or "@" in rest.partition("/")[0]:
        raise InputError(f"The workspace is a {scheme}:// address. Give a folder, or s3://BUCKET/FOLDER with no keys.")
    try:
        import s3fs  # noqa: F401
        from upath import UPath
    except ImportError:
        raise InputError("A workspace on S3 needs the `s3` extra, on every node: pip install '.[s3]'") from None
    return UPath(str(address).rstrip("/"), use_listings_cache=False)  # other processes write there too


@cache
def is_on_network(folder: Path) -> bool:
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.startswith(NETWORK_FILE_SYSTEMS)


def read(file: Location) -> bytes:
    """Read a file, on S3 in one request. Opening it there takes two, and fails if it is replaced between them."""
    return file.read_bytes() if isinstance(file, Path) else file.fs.cat_file(file.path, max_concurrency=1)


def read_json(file: Location) -> Any:
    return json.loads(read(file))


def write_json(file: Location, content: Any) -> None:
    with replacing(file) as partial:
        partial.write_text(json.dumps(content, indent=1), encoding="utf-8")


@contextmanager
def replacing(file: Location) -> Iterator[Path]:
    """Yield a local file to write, which replaces `file` when the block ends without an error."""
    folder = file.parent if isinstance(file, Path) else Path(tempfile.gettempdir())
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{uuid.uuid4().hex}"
    try:
        yield partial
        publish(partial, file)
    finally:
        partial.unlink(missing_ok=True)


def publish(written: Path, file: Location) -> None:
    """Put a finished local file at its destination in one step."""
    if isinstance(file, Path):
        flush(written)
        written.replace(file)
    else:
        file.fs.put_file(str(written), file.path)


def create(file: Location, content: bytes) -> bool:
    """Write a file unless it exists. Of several processes that try, exactly one is told True."""
    try:
        if isinstance(file, Path):
            with file.open("xb") as opened:
                opened.write(content)
        else:
            file.fs.pipe_file(file.path, content, mode="create")
    except OSError as error:
        # s3fs knows only AWS's wording of a lost race, so ask the status itself.
        status = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(error, FileExistsError) or status in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.CONFLICT):
            return False
        raise
    return True


def download(file: Location, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(file, Path):
        shutil.copyfile(file, copy)
    else:
        file.fs.get_file(file.path, str(copy))


def sizes(folder: Location) -> dict[str, int]:
    """Return the size in bytes of every file below a folder, by relative name."""
    if isinstance(folder, Path):
        files = filter(Path.is_file, folder.rglob("*"))
        return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
    found = folder.fs.find(folder.path, detail=True)
    return {name.removeprefix(f"{folder.path}/"): details["size"] for name, details in found.items()}


def is_present(path: Location) -> bool:
    """Say whether a file or folder exists. On S3 it needs content, since some servers still list an emptied folder."""
    return path.exists() if isinstance(path, Path) else any(sizes(path).values())


def remove(folder: Location) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        with suppress(FileNotFoundError):
            folder.fs.rm(folder.path, recursive=True)


def remove_named(folder: Location, names: Sequence[str]) -> None:
    """Delete these files in this order, and then those of their folders, up to `folder`, that hold nothing else."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
    if isinstance(folder, Path):
        for inner in sorted({parent for name in names for parent in Path(name).parents}, reverse=True):
            with suppress(OSError):
                (folder / inner).rmdir()


def rename(file: Location, name: str) -> None:
    """Give a file another name in its folder. This needs no room on a disk."""
    if isinstance(file, Path):
        file.replace(file.with_name(name))
    else:
        file.fs.cp_file(file.path, file.with_name(name).path)
        file.fs.rm_file(file.path)


def flush(file: Path) -> None:
    """Wait until the file is on disk. Otherwise a power cut can keep its new name and lose its content."""
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())
