# Sourced by .ci/run: installs the programs that the tests start, and puts them on PATH.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/flask-jerb"
mkdir -p "$cache/bin"
export PATH="$PATH:/usr/sbin:$cache/bin"

has() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# conda-forge builds MongoDB and MySQL for x86-64 only.
emulator=""
[[ $(uname -m) == x86_64 ]] || emulator="qemu-x86_64 -cpu max -L /usr/x86_64-linux-gnu"

missing_packages() {
    has git || echo git
    has make || echo make
    python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv
    compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null || echo postgresql
    has pgbouncer || echo pgbouncer
    has mariadbd || echo mariadb-server
    has redis-server || echo redis-server
    has redis-sentinel || echo redis-sentinel
    has openssl || echo openssl
    has chromium || echo chromium
    has node || echo nodejs
    has npm || echo npm
    if [[ $emulator ]]; then
        has qemu-x86_64 || echo qemu-user
        [[ -e /usr/x86_64-linux-gnu/lib/libc.so.6 ]] || echo libc6-amd64-cross
    fi
}

apt_install() (
    # This hook is how Debian is told not to start a package's daemon.
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
        trap 'as_root rm -f $policy' EXIT
        printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin $policy
    fi
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
)

# conda_install COMMAND ENVIRONMENT PACKAGE PROGRAM: make COMMAND run PACKAGE's PROGRAM.
conda_install() {
    local command=$1 prefix="$cache/$2" package=$3 program=$4
    if [[ ! -x $prefix/bin/$program ]]; then
        if has "$command" && [[ $(command -v "$command") != "$cache/bin/$command" ]]; then
            return
        fi
        if ! has micromamba; then
            echo "Install micromamba, which fetches $package, or put $command on PATH." >&2
            return 1
        fi
        CONDA_OVERRIDE_GLIBC=2.36 micromamba create --yes --quiet --prefix "$prefix" \
            --platform linux-64 --override-channels -c conda-forge "$package"
    fi
    printf '#!/bin/sh\nexec %s "%s" "$@"\n' "$emulator" "$prefix/bin/$program" >"$cache/bin/$command"
    chmod +x "$cache/bin/$command"
}

mapfile -t packages < <(missing_packages)
((${#packages[@]} == 0)) || apt_install "${packages[@]}"
conda_install mongod mongodb mongodb=7 mongod
conda_install mysqld8 mysql mysql-server=8.0 mysqld # Debian's mysqld is MariaDB.
