"""`theano.config`, filled from `.theanorc` and `THEANO_FLAGS`."""

import configparser
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytensor
from pytensor.configparser import parse_config_string

from framework._support.notices import warn
from framework.errors import HousekeepingWarning

VERSION = "1.0.5"

# These shape the graphs that PyTensor builds, so it holds them.
_HONOURED = ("floatX", "cast_policy", "warn_float64")
_DEFAULTS: dict[str, Any] = {
    "allow_gc": True,
    "base_compiledir": "~/.theano",
    "blas.ldflags": "",
    "compiledir": "~/.theano",
    "compute_test_value": "off",
    "cxx": "",
    "deterministic": "default",
    "device": "cpu",
    "dnn.conv.algo_bwd_data": "none",
    "dnn.conv.algo_bwd_filter": "none",
    "dnn.conv.algo_fwd": "small",
    "dnn.enabled": "False",
    "exception_verbosity": "low",
    "force_device": False,
    "gpuarray.preallocate": 0.0,
    "init_gpu_device": "",
    "int_division": "int",
    "lib.cnmem": 0.0,
    "linker": "cvm",
    "mode": "Mode",
    "nvcc.fastmath": False,
    "nvcc.flags": "",
    "on_opt_error": "warn",
    "on_unused_input": "raise",
    "openmp": False,
    "openmp_elemwise_minsize": 200000,
    "optimizer": "o4",
    "optimizer_excluding": "",
    "optimizer_including": "",
    "optimizer_requiring": "",
    "print_active_device": True,
    "profile": False,
    "profile_memory": False,
    "reoptimize_unpickled_function": False,
    "scan.allow_gc": False,
    "scan.allow_output_prealloc": True,
    "traceback.limit": 8,
    "unpickle_function": True,
    "warn.ignore_bug_before": "0.9",
    **{f"warn.{bug}": False for bug in ("argmax_pushdown_bug", "subtensor_merge_bug", "sum_div_dimshuffle_bug")},
    **{f"warn.{bug}": False for bug in ("inc_set_subtensor1", "reduce_join", "round", "sum_sum_bug")},
}
_SECTIONS = {
    *("blas", "cmodule", "compile", "cuda", "DebugMode", "dnn", "dnn.conv", "experimental", "gcc", "gpu", "gpuarray"),
    *("lib", "magma", "NanGuardMode", "numpy", "nvcc", "profiling", "scan", "tensor", "traceback", "warn"),
}


class Config:
    """Theano's flags, or one section of them. Those that tuned its compiler are kept, and have no effect."""

    _values: dict[str, Any]
    _prefix: str

    def __init__(self, values: dict[str, Any], prefix: str = "") -> None:
        vars(self).update(_values=values, _prefix=prefix)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        flag = self._prefix + name
        if flag in _HONOURED:
            return getattr(pytensor.config, flag)
        if flag in self._values:
            return self._values[flag]
        if flag in _SECTIONS or any(known.startswith(flag + ".") for known in self._values):
            return Config(self._values, flag + ".")
        raise AttributeError(f"theano.config.{flag} has no value: the flag is misspelt, or has no effect any more.")

    def __setattr__(self, name: str, value: Any) -> None:
        flag = self._prefix + name
        if flag in _HONOURED:
            setattr(pytensor.config, flag, value)
        elif flag.lower() == "floatx":
            raise AttributeError(f"theano.config has no flag {flag!r}. It is spelt floatX.")
        elif flag != "device":  # see `gpu.use`
            self._values[flag] = value
        if flag == "compute_test_value" and value != "off":
            warn("compute_test_value has no effect: use variable.eval({...}) to see a value.", HousekeepingWarning)

    def __str__(self) -> str:
        lines = [f"{flag} = {value}" for flag, value in self._current().items() if flag.startswith(self._prefix)]
        return "\n".join(lines)

    def report_device(self, device: str) -> None:
        self._values["device"] = device

    def read_environment(self) -> None:
        """Apply the files that `THEANORC` lists (by default `~/.theanorc`), then `THEANO_FLAGS` over them."""
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        parser.optionxform = str  # type: ignore[assignment,method-assign]
        listed = os.environ.get("THEANORC", os.pathsep.join(["~/.theanorc", "~/.theanorc.txt"]))
        parser.read([os.path.expanduser(path) for path in listed.split(os.pathsep)])
        flags = {"cast_policy": "custom"}  # Theano's rules for dtypes; later versions of PyTensor have others.
        for section in parser.sections():
            for option, text in parser.items(section):
                flag = option if section == "global" else f"{section}.{option}"
                flags["floatX" if flag.lower() == "floatx" else flag] = text  # Theano ignored case in this file.
        flags.update(parse_config_string(os.environ.get("THEANO_FLAGS", "")))
        for flag, text in flags.items():
            text = text.strip()
            is_switch = isinstance(_DEFAULTS.get(flag), bool)
            setattr(self, flag.strip(), text in ("True", "true", "1") if is_switch else text)

    @contextmanager
    def change_flags(self, /, flags: Mapping[str, Any] | tuple[()] = (), **more: Any) -> Iterator[None]:
        """Set flags within a `with` block, or during each call of a decorated function."""
        before, changes = self._current(), dict(flags, **more)
        try:
            for flag, value in changes.items():
                setattr(self, flag, value)
            yield
        finally:
            for flag in changes:
                if flag in before:
                    setattr(self, flag, before[flag])
                else:
                    self._values.pop(flag, None)

    def _current(self) -> dict[str, Any]:
        """The flags of all sections, by their whole names."""
        return {flag: getattr(pytensor.config, flag) for flag in _HONOURED} | self._values


config = Config(dict(_DEFAULTS))
change_flags = config.change_flags


def parameter(default: Any, *checks: Any, **options: Any) -> Any:
    """`StrParam` and its siblings, of which `add_flag` needs only the default."""
    return default() if callable(default) else default


def add_flag(name: str, doc: str, configparam: Any, *rest: Any, **named: Any) -> None:
    """`AddConfigVar`: a library's own flag. A value from `.theanorc` or `THEANO_FLAGS` takes the default's type."""
    value = config._values.get(name, configparam)
    if isinstance(value, str) and isinstance(configparam, int | float):
        value = value in ("True", "true", "1") if isinstance(configparam, bool) else type(configparam)(value)
    config._values[name] = value
