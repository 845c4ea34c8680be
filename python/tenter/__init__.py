"""Tenter: a tensor-expression compiler with a schedule language.

The C++ library decides everything, and has the same names. Programs usually `import tenter as te`.
"""

import sys as _sys

from tenter import _core, _setup
from tenter._core import *
from tenter._core import cuda as cuda
from tenter._core import ir as ir
from tenter._core import ops as ops
from tenter._jit import Jit as Jit
from tenter._jit import jit as jit
from tenter._report import Report as Report
from tenter._report import report as report

__version__: str = _core._version

# So that `from tenter.ops import conv2d` works.
_sys.modules.update({"tenter.cuda": cuda, "tenter.ir": ir, "tenter.ops": ops})
_setup.use_the_users_cache()
_setup.use_nvidias_wheels()
