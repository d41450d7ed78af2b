"""Which GPU a trace ran on. A trace records no rates, so they come from the plugins' descriptions."""

import json
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from tracelens_core import DeviceProperties, GpuSpec, TracelensError

_GENERIC_NAME = re.compile(r"(?:AMD Radeon Graphics|AMD Instinct|NVIDIA Graphics Device|Graphics Device)?")
# These make another card of a name, which may well have as many SMs and as much memory: "RTX 5090 D".
_VARIANT_WORDS = {"ti", "super", "d", "laptop", "max", "ls", "pcie", "nvl"}
# These only give a card's maker, memory, board or socket: "NVIDIA A100-PG509-200", "NVIDIA B300 SXM6 AC".
_NEUTRAL_WORD = re.compile(
    r"nvidia|amd|tesla|geforce|instinct|blackwell|edition|\d+gb?|hbm\de?|pg\d+|\d{3}|sxm\d?|oam|ac|vf"
)
_MIN_MEMORY, _MAX_MEMORY = 0.85, 1.05
"""Of a card's nominal memory. Vendors' "GB" is sometimes 10^9 and sometimes 2^30, and some of it is reserved."""
_LARGEST_SPEC_FILE = 1 << 20


def identify(device: DeviceProperties, known: Sequence[GpuSpec]) -> GpuSpec | None:
    """By name; or by its make-up where the name says nothing. None for a partition, or if rival cards fit."""
    if _GENERIC_NAME.fullmatch(device.name.strip()):
        return _by_make_up(device, known)
    words = _words(device.name)
    best = None
    most_words = 0
    if "mig" in words:
        return None
    for gpu in known:
        if _same_make_up(device, gpu) and not _may_be_a_look_alike(device, gpu):
            for alias in map(_words, gpu.match or (gpu.name,)):
                # The most specific name wins, and of equal ones that of the latest plugin.
                if alias <= words and len(alias) >= most_words:
                    best = gpu
                    most_words = len(alias)
    return best


def _by_make_up(device: DeviceProperties, known: Sequence[GpuSpec]) -> GpuSpec | None:
    if not device.sms or device.major is None or not device.memory_bytes:
        return None
    fitting = {gpu.name: gpu for gpu in known if gpu.sms and _same_make_up(device, gpu)}
    return next(iter(fitting.values())) if len(fitting) == 1 else None


def _same_make_up(device: DeviceProperties, gpu: GpuSpec) -> bool:
    capability = None if device.major is None else f"{device.major}.{device.minor}"
    pairs = ((device.sms, gpu.sms), (device.warp_size, gpu.warp_size), (capability, gpu.compute_capability))
    memory = device.memory_bytes / 2**30 / gpu.memory_gb if device.memory_bytes and gpu.memory_gb else 1
    return _MIN_MEMORY < memory < _MAX_MEMORY and all(ours == theirs for ours, theirs in pairs if ours and theirs)


def _may_be_a_look_alike(device: DeviceProperties, gpu: GpuSpec) -> bool:
    """Whether the recorded name says more than the card's does, as "RTX 3090 Ti" says more than "RTX 3090"."""
    if not gpu.sms:  # a spec that leaves out the make-up goes by its `match` alone
        return False
    further = _words(device.name) - _words(" ".join((gpu.name, *gpu.match)))
    if device.sms:
        return bool(further & _VARIANT_WORDS)
    # The SM count tells most look-alikes apart, but `use_python_export=True` does not write it.
    return not all(_NEUTRAL_WORD.fullmatch(word) for word in further)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))


def choose(wanted: str, known: Sequence[GpuSpec]) -> GpuSpec:
    """The device that `--gpu` names: a spec file, or words of a known name."""
    path = Path(wanted)
    if path.suffix.lower() in (".json", ".toml") or path.is_file():
        return _read_spec(path)

    by_name = {gpu.name: gpu for gpu in known}
    words = _words(wanted) - {"nvidia", "amd", "instinct", "tesla", "geforce"}
    exact = [gpu for gpu in by_name.values() if _words(gpu.name) == words]
    aliased = [gpu for gpu in by_name.values() if words <= _words(gpu.name) or words in map(_words, gpu.match)]
    if len(fitting := exact or aliased) == 1:
        return fitting[0]
    problem = "it could be any of" if fitting else "no such device; give a spec file or one of"
    raise TracelensError(f"--gpu {wanted}: {problem} {', '.join(gpu.name for gpu in fitting or by_name.values())}")


def _read_spec(path: Path) -> GpuSpec:
    try:
        if path.stat().st_size > _LARGEST_SPEC_FILE:
            raise ValueError("it is too large to be a device spec")
        data = path.read_bytes()
        return GpuSpec.model_validate(
            tomllib.loads(data.decode("utf-8-sig")) if path.suffix.lower() == ".toml" else json.loads(data)
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise TracelensError(f"--gpu {path}: {'.'.join(map(str, first['loc'])) or 'spec'}: {first['msg']}") from error
    except OSError as error:
        raise TracelensError(f"--gpu {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise TracelensError(f"--gpu {path}: not a device spec in JSON or TOML: {error}") from error
