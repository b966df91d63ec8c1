"""Python runs this at its start, since we have put this folder on the job's PYTHONPATH."""

import os
import sys

_folder, _ours = os.path.dirname(__file__), sys.modules.pop(__name__)
sys.path[:] = [each for each in sys.path if each != _folder]

# A job may also run a system tool on a much older Python.
if sys.version_info >= (3, 8) and os.path.isdir(os.environ.get("DBTHROUGHPUT_HOOK", "")):
    _package = sys.modules["_dbthroughput_hook"] = type(sys)("_dbthroughput_hook")
    _package.__path__, _package.__package__ = [_folder], _package.__name__
    __import__("_dbthroughput_hook.triggers").triggers.install()

# This file hides the environment's own. If there is none, Python passes over the ImportError.
try:
    __import__(__name__)
finally:
    sys.modules.setdefault(__name__, _ours)
