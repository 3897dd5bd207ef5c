# shellcheck shell=bash
# Shared by the scripts, which source it. It sets:
#   DTF_ROOT   the source tree
#   DTF_BUILD  the build folder, as an absolute path (default: build, in the source tree)
#   DTF_CACHE  what is kept between runs (default: ~/.cache/dtf)
#   DTF_VENV   the Python environment that scripts/install-deps makes

DTF_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
DTF_BUILD=$(realpath -m "${DTF_BUILD:-$DTF_ROOT/build}")
DTF_CACHE=${DTF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dtf}
DTF_VENV=$DTF_CACHE/venv
export DTF_ROOT DTF_BUILD DTF_CACHE DTF_VENV
[[ :$PATH: == *:/usr/sbin:* ]] || PATH=$PATH:/usr/sbin:/sbin

readonly LOCK_SECONDS=1200

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    say "$@"
    exit 1
}

usage_error() {
    say "$* (try --help)"
    exit 2
}

# Prints the comment at the top of the running script.
show_help() {
    sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0"
}

have() {
    command -v "$1" >/dev/null
}

# with_lock NAME COMMAND...: runs COMMAND in a subshell, while no other script holds the lock NAME.
with_lock() {
    local lock=$DTF_CACHE/$1.lock
    shift
    mkdir -p "$DTF_CACHE"
    (
        flock -w "$LOCK_SECONDS" 9 ||
            die "$lock was held for $LOCK_SECONDS s; end the script that holds it, and try again"
        "$@"
    ) 9>"$lock"
}

# Prints the project's Python if it has been made, else the system's.
project_python() {
    if [[ -x $DTF_VENV/bin/python ]]; then echo "$DTF_VENV/bin/python"; else echo python3; fi
}

# tensorflow_python pypi|conda: prints the interpreter that has that TensorFlow: the user's choice, else the one
# that scripts/install-deps makes.
tensorflow_python() {
    local choice=DTF_${1^^}_PYTHON
    echo "${!choice:-$DTF_CACHE/tensorflow-$1/bin/python}"
}

# Whether conda-forge's TensorFlow is there, or can be installed.
can_have_conda() {
    have micromamba || [[ -n ${DTF_CONDA_PYTHON:-} || -f $DTF_CACHE/tensorflow-conda/complete ]]
}

frameworks_python() {
    echo "${DTF_FRAMEWORKS_PYTHON:-$DTF_CACHE/frameworks/bin/python}"
}

# Whether PyTorch and JAX are there, or can be installed.
can_have_frameworks() {
    have micromamba || [[ -x $(frameworks_python) ]]
}

in_guest() {
    [[ -f /guest/job/script ]]
}

# Prints "DEVICE PORT" for each active InfiniBand or RoCE port that this user can open.
active_rdma_ports() {
    local port device node
    for port in /sys/class/infiniband/*/ports/*; do
        device=${port%/ports/*}
        if ! grep -qs ': ACTIVE$' "$port/state" || ! grep -qs ': CA$' "$device/node_type"; then
            continue
        fi
        # A container may list the host's devices without having their nodes in /dev.
        for node in /sys/class/infiniband_verbs/uverbs*; do
            if grep -qsxF "${device##*/}" "$node/ibdev" && [[ -w /dev/infiniband/${node##*/} ]]; then
                echo "${device##*/} ${port##*/}"
            fi
        done
    done
}

have_rdma_device() {
    [[ -n $(active_rdma_ports) ]]
}

# configure_build FOLDER [CMAKE_OPTION...]: quiet unless it fails.
configure_build() {
    local folder=$1 generator=() output
    shift
    if [[ ! -f $folder/CMakeCache.txt ]] && have ninja; then generator=(-G Ninja); fi
    mkdir -p "$folder"
    output=$(flock "$folder" cmake -S "$DTF_ROOT" -B "$folder" "${generator[@]}" "$@" 2>&1) || {
        echo "$output" >&2
        die "cmake could not configure $folder; if that folder is stale, remove it"
    }
}

# build_project FOLDER [CMAKE_OPTION...]: configures, and builds $BUILD_TARGET or all; quiet unless it fails.
build_project() {
    local output
    say "building in $1"
    configure_build "$@"
    output=$(flock "$1" cmake --build "$1" --target "${BUILD_TARGET:-all}" --parallel "$(nproc)" 2>&1) || {
        echo "$output" >&2
        die "the build in $1 failed"
    }
}

# hidden_from_guest ABSOLUTE_PATH. Whether it, or a link in it, leads into /dev, of which the guest has its own.
hidden_from_guest() {
    [[ $1 == /dev/* || $'\n'$(find -L "$1" -exec realpath -q {} + 2>/dev/null) == *$'\n'/dev/* ]]
}
