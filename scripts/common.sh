# Functions that the scripts share. Source this file.
# shellcheck shell=bash

fail() {
    echo "$0: $*" >&2
    exit 1
}

# is_listening PORT [HOST]
is_listening() { (exec 3<>"/dev/tcp/${2:-127.0.0.1}/$1") 2>/dev/null; }

# require_ci MESSAGE: tools are installed only if CI is set. Otherwise this fails with MESSAGE, which says what to
# install.
require_ci() { [[ -n ${CI:-} ]] || fail "$1 (or set CI=1 to have it done)"; }

install_debian_packages() {
    require_ci "install these Debian packages or their equivalents: $*"
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends "$@"
}

# run_step COMMAND...: prints COMMAND and the elapsed time, then runs it.
run_step() {
    printf '\n==> [%ds] %s\n' "$SECONDS" "$*"
    "$@"
}
