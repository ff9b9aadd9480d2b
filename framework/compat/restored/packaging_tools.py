"""As much of `pkg_resources` as a package needs to find versions, and its own files."""

import importlib
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import parse


class VersionConflict(Exception):
    """The version that is installed is not one of those asked for."""


class Distribution:
    def __init__(self, requirement: str) -> None:
        wanted = Requirement(requirement)
        self._found = metadata.distribution(wanted.name)
        self.project_name, self.key = self._found.name, self._found.name.lower()
        self.parsed_version = parse(self._found.version)
        self.location = str(self._found.locate_file(""))
        if not wanted.specifier.contains(self.parsed_version, prereleases=True):
            raise VersionConflict(f"{requirement} is required, but {self._found.version} is installed.")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._found, name)


def _resource_filename(module: str, resource: str) -> str:
    return str(Path(str(importlib.import_module(module).__file__)).parent / resource)


NAMES: dict[str, Any] = {
    "DistributionNotFound": metadata.PackageNotFoundError,
    "VersionConflict": VersionConflict,
    "get_distribution": Distribution,
    "parse_version": parse,
    "require": lambda *requirements: list(map(Distribution, requirements)),
    "resource_filename": _resource_filename,
    "resource_string": lambda module, resource: Path(_resource_filename(module, resource)).read_bytes(),
}
