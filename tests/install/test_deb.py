"""CPack's .deb, unpacked but not installed. The script clean-root installs it."""

import re
import shutil

import pytest
from consumers import BUILD, assert_both_move_a_tensor, build_with_cmake, build_with_pkg_config, run

pytestmark = pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="dpkg-dev is not installed")


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    run("sh", "-c", 'umask 077 && cpack --config "$0" -B "$1"', BUILD / "CPackConfig.cmake", folder)
    (archive,) = folder.glob("dtf_*.deb")
    return archive


@pytest.fixture(scope="module")
def unpacked(deb):
    run("dpkg-deb", "--raw-extract", deb, deb.parent / "root")
    return deb.parent / "root"


def test_it_depends_on_what_the_plugin_needs_too(deb):
    depends = run("dpkg-deb", "--field", deb, "Depends")
    for package in (
        "libgrpc",
        "libprotobuf-c",
        "libjansson",
        "libibverbs1",
        "librdmacm1",
        "ibverbs-providers",
    ):
        assert re.search(rf"(^|, ){package}", depends), depends
    assert "-dev" not in depends


def test_every_file_is_roots_and_anyone_can_read_it(deb):
    for line in run("dpkg-deb", "--contents", deb).splitlines():
        assert re.match(r"(-rw-r--r--|[-d]rwxr-xr-x|lrwxrwxrwx) root/root .* \./usr/", line)


def test_it_runs_ldconfig_and_has_its_licence_and_man_pages(unpacked):
    assert (unpacked / "usr/share/man/man1/dtf.1.gz").exists()
    assert "activate-noawait ldconfig" in (unpacked / "DEBIAN/triggers").read_text()
    assert "License: Apache-2.0" in (unpacked / "usr/share/doc/dtf/copyright").read_text()


@pytest.mark.parametrize("build", [build_with_pkg_config, build_with_cmake])
def test_programs_build_against_it(unpacked, tmp_path, build):
    assert_both_move_a_tensor(build(unpacked / "usr", tmp_path))
