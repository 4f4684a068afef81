# shellcheck shell=bash
# Shared by the scripts in the folder above.

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    die "need root or sudo to run: $*"
  fi
}

# Prints a loopback port that nothing listens on. It lies below the range that Linux gives to outgoing connections.
free_port() {
  local port
  while true; do
    port=$((20000 + RANDOM % 12000))
    if ! grep -qs "^ *[0-9]*: [0-9A-F]*:$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6; then
      echo "$port"
      return
    fi
  done
}

postgres_programs() {
  local found
  found=$(compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1) && dirname "$found"
}

install_packages() {
  command -v apt-get >/dev/null || die "install these first: $*"
  as_root apt-get update -qq >&2
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
}

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/target/tools

# fetch NAME SPECIFICATION: installs a package of conda-forge in $tools/NAME.
fetch() {
  command -v micromamba >/dev/null ||
    die "$2 is missing: provide it, or install micromamba so that it can be fetched from conda-forge"
  micromamba create --quiet --yes --prefix "$tools/$1" --override-channels --channel conda-forge "$2" >&2
}
