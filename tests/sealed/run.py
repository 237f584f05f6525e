#!/usr/bin/env python3
"""Test the release binary with real programs, in a private network. Needs root.

tests/sealed/run.py [-k PATTERN]
"""

import sys
import unittest
from pathlib import Path

HERE = Path(__file__).absolute().parent
sys.path.append(str(HERE.parents[1] / "benches"))

if __name__ == "__main__":
    import harness

    harness.enter()
    unittest.main(module=None, argv=["run.py", "discover", "-v", "-s", str(HERE), *sys.argv[1:]])
