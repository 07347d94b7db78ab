"""`utils` and `hub`."""

import collections
import functools
import http.server
import shutil
import threading

import pytest

import piragua
from piragua import hub, utils
from piragua._src.utils.hub import HOSTS

Pair = collections.namedtuple("Pair", "left right")
HUBCONF = '''
def _hidden(): pass
def square(side=1):
    """Its area."""
    return side * side
'''


def test_nests_are_read_in_key_order_and_keep_their_own():
    nest = {"b": Pair(1, [2]), "a": 3}
    assert utils.flatten(nest) == [3, 1, 2]
    summed = utils.map_structure(lambda x, y: x + y, nest, {"a": 30, "b": (10, [20])})
    assert repr(summed) == "{'b': Pair(left=11, right=[22]), 'a': 33}"
    with pytest.raises(ValueError, match="3 leaves"):
        utils.pack_sequence_as(nest, [1])
    with pytest.raises(ValueError, match="alike"):
        utils.assert_same_structure([1, [2]], [[1], 2])


def test_versions_compare_as_numbers():
    utils.require_version("2.6", "3.10")
    for bounds in (["3.10"], ["1", "3.3"]):
        with pytest.raises(RuntimeError, match="is required"):
            utils.require_version(*bounds)
    with pytest.raises(ValueError, match="not a version"):
        utils.require_version("3.x")


def test_deprecation_has_three_levels():
    def old():
        return 1

    assert utils.deprecated()(old) is old
    with pytest.warns(FutureWarning, match="Use paddle.new"):
        assert utils.deprecated("paddle.new", "2.0", level=1)(old)() == 1
    with pytest.raises(RuntimeError, match="old is deprecated"):
        utils.deprecated(level=2)(old)()


def test_the_installation_is_checked(capsys):
    utils.run_check()
    assert "works" in capsys.readouterr().out
    with pytest.raises(ImportError, match="no_such_module: install"):
        utils.try_import("no_such_module")


def test_a_local_hub(tmp_path):
    (tmp_path / "hubconf.py").write_text(HUBCONF)
    assert hub.list(tmp_path, "local") == ["square"]
    assert hub.help(tmp_path, "square", "local") == "Its area."
    assert hub.load(tmp_path, "square", "local", side=3) == 9
    with pytest.raises(RuntimeError, match="it offers"):
        hub.load(tmp_path, "circle", "local")


def test_a_repository_is_downloaded_once(tmp_path, monkeypatch):
    (tmp_path / "shapes-v1").mkdir()
    (tmp_path / "shapes-v1/hubconf.py").write_text(HUBCONF)
    shutil.make_archive(tmp_path / "site/me/shapes/v1", "zip", tmp_path, "shapes-v1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        address = f"http://127.0.0.1:{server.server_port}/{{repository}}/{{branch}}.zip"
        monkeypatch.setitem(HOSTS, "github", (address, "main"))
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert [hub.load("me/shapes:v1", "square", side=side) for side in (2, 3)] == [4, 9]
        with pytest.raises(ValueError, match="owner/name"):
            hub.list("../shapes")


def test_a_checkpoint_is_downloaded_once(tmp_path):
    piragua.save({"w": piragua.ones([2])}, tmp_path / "site/w.pdparams")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/w.pdparams"
        assert hub.load_state_dict_from_url(url, tmp_path, file_name="mine")["w"].tolist() == [1, 1]
    again = hub.load_state_dict_from_url(url, tmp_path, file_name="mine", map_location="numpy")
    assert again["w"].dtype == "float32"
