"""The tests neither read nor fill the user's cache."""

import os

os.environ["TENTER_CACHE"] = ""
