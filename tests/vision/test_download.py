import io
import zipfile
from pathlib import Path

import pytest

from piragua.utils import download
from tests.vision.files import saved, tar_of


def test_a_sound_copy_is_reused_and_a_damaged_one_replaced(site):
    md5sum = site.publish("w.bin", b"weights")
    for _ in range(2):
        path = Path(download.get_weights_path_from_url(f"{site.url}/w.bin", md5sum))
    assert path == Path.home() / ".cache/paddle/hapi/weights/w.bin"
    assert site.asked == ["/w.bin"]
    path.write_bytes(b"wei")
    download.get_weights_path_from_url(f"{site.url}/w.bin", md5sum.upper())
    assert path.read_bytes() == b"weights"


def test_another_address_that_ends_in_the_same_name_is_not_taken_from_the_cache(site, tmp_path):
    for version in ("a", "b", "b"):
        site.publish(f"{version}/w", version.encode())
        path = Path(download.get_path_from_url(f"{site.url}/{version}/w", tmp_path / "to"))
        assert path.read_text() == version
    assert site.asked == ["/a/w", "/b/w"]


@pytest.mark.parametrize(
    ("name", "md5sum", "withheld", "cause"),
    [("w", "0" * 32, 0, "MD5 sum is"), ("w", None, 9, "9 more expected"), ("x", None, 0, "404")],
)
def test_a_failed_download_changes_nothing(site, tmp_path, name, md5sum, withheld, cause):
    site.publish("w", b"new")
    site.withheld = withheld
    old = saved(tmp_path / "to" / name, b"old")
    with pytest.raises(RuntimeError, match=cause):
        download.get_path_from_url(f"{site.url}/{name}", old.parent, md5sum, check_exist=False)
    assert (list(old.parent.iterdir()), old.read_bytes()) == ([old], b"old")


def test_only_the_web_is_read(tmp_path):
    with pytest.raises(AssertionError, match="HTTP"):
        download.get_path_from_url(saved(tmp_path / "w", b"").as_uri(), tmp_path / "to")


def test_archives_are_unpacked_without_their_links(site, tmp_path):
    site.publish("a.tgz", tar_of({"top/x": b"1", "top/link": "x"}))
    top = Path(download.get_path_from_url(f"{site.url}/a.tgz", tmp_path))
    assert list(top.iterdir()) == [tmp_path / "top/x"]
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as zipped:
        zipped.writestr("x", "1")
        zipped.writestr("y/z", "2")
    site.publish("b.zip", buffer.getvalue())
    assert download.get_path_from_url(f"{site.url}/b.zip", tmp_path) == str(tmp_path / "b")
    assert (tmp_path / "b/y/z").read_text() == "2"


def test_a_file_that_starts_with_zeros_is_no_archive(site, tmp_path):
    site.publish("w.bin", content := bytes(2000) + b"weights")
    path = download.get_path_from_url(f"{site.url}/w.bin", tmp_path / "to")
    assert Path(path).read_bytes() == content


def test_an_archive_cannot_write_outside(tmp_path):
    archive = saved(tmp_path / "in/a.tgz", tar_of({"x": b"1", "../../y": b"2"}))
    with pytest.raises(ValueError, match="outside"):
        download._decompress(archive)
    assert sorted(tmp_path.rglob("*")) == [archive.parent, archive]


def test_one_process_of_each_host_downloads():
    assert download._get_unique_endpoints(["a:2", "b:5", "a:1"]) == {"a:1", "b:5"}
