"""Makes `import lit_rl` load lit-rl-runtime's files, unless the full package is installed too.

pip lets two distributions write the same files, and deletes them with either. So the runtime's lie
in a folder of their own. Python prefers a package to a module of the same name, such as this one.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

spec = PathFinder.find_spec(__name__, [str(Path(__file__).with_name("lit_rl_runtime"))])
package = module_from_spec(spec)
spec.loader.exec_module(package)
sys.modules[__name__] = package
