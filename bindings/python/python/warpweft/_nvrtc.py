"""Finding NVRTC where pip puts it, which is not on the system's library path."""

import ctypes
import functools
import importlib.util
from pathlib import Path


@functools.cache
def load_nvrtc() -> None:
    """Once a library is loaded, its bare name finds it."""
    nvidia = importlib.util.find_spec("nvidia")
    for folder in (nvidia and nvidia.submodule_search_locations) or []:
        for name in ("libnvrtc-builtins.so.*", "libnvrtc.so.*"):
            for library in Path(folder).glob(f"*/lib/{name}"):
                ctypes.CDLL(str(library))
