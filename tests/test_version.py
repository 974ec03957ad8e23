"""The library's version, which must not depend on an installation."""

from importlib.metadata import version

import slicewise as sw


def test_version_matches_package_metadata():
    assert sw.__version__ == version("slicewise")
