# ruff: noqa: F821
import os
import shutil
import sys

import lit.formats

config.name = "normfuse"
config.test_format = lit.formats.ShTest(execute_external=False)
config.suffixes = [".mlir", ".fuse", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.build_dir, "test", "lit")
config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.build_dir, "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
config.environment["NORMFUSE_CACHE_DIR"] = "off"
config.environment |= {name: value for name, value in os.environ.items() if "SAN_OPTIONS" in name}
config.substitutions.append(("%examples", os.path.join(config.source_dir, "examples")))
config.substitutions.append(("%python", sys.executable))
if shutil.which("ptxas"):
    config.available_features.add("ptxas")
with open("/proc/cpuinfo") as cpuinfo:
    if "avx2" in cpuinfo.read().split():
        config.available_features.add("avx2")
