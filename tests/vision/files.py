"""The bytes of files that tests read."""

import io
import tarfile

from PIL import Image


def tar_of(members, mode="w:gz"):
    """Pack files, given as bytes, and symbolic links, given as their targets."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def picture(colour, kind="PNG", mode="RGB", **options):
    buffer = io.BytesIO()
    Image.new(mode, (4, 2), colour).save(buffer, kind, **options)
    return buffer.getvalue()


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
