import functools
import glob
import os
import shutil
import subprocess


def find_binaries(*names):
    """Yield the programs of these names on PATH, then those in Debian's usual places."""
    postgresql = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    for directory in [*os.get_exec_path(), "/usr/sbin", *postgresql]:
        for name in names:
            if path := shutil.which(name, path=directory):
                yield path


@functools.cache
def version_of(binary):
    return subprocess.check_output([binary, "--version"], text=True)
