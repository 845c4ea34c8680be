"""The defaults in which the package differs from the C++ library."""

import os
import sys

from tenter import _core

CACHE_BYTES = 1 << 30


def use_the_users_cache() -> None:
    """Caches kernels in the user's cache folder, unless TENTER_CACHE is set."""
    _core.set_cache_limit(CACHE_BYTES)
    if "TENTER_CACHE" in os.environ:
        return
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.cache")
    if os.path.isabs(base):  # a user may have no home
        _core.set_cache_folder(os.path.join(base, "tenter"))


def use_nvidias_wheels() -> None:
    """Names the folders of NVRTC's wheels in the environment, which the tuner's worker inherits."""
    homes = [f"{site}/nvidia/{wheel}" for wheel in ("cu13", "cuda_nvrtc") for site in sys.path]
    found = [os.path.abspath(home) for home in homes if os.path.isdir(home)]
    if found:
        os.environ.setdefault("TENTER_CUDA_HOMES", ":".join(found))
