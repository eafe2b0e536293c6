"""Installs programs from conda-forge into a folder: `python -m tests.conda FOLDER SPEC...`. `make test` runs this."""

import asyncio
import os
import sys

import rattler

if __name__ == "__main__":
    folder, *specs = sys.argv[1:]
    found = asyncio.run(rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()))
    asyncio.run(rattler.install(found, folder, show_progress=False))
    os._exit(0)  # rattler's threads can crash Python while it shuts down
