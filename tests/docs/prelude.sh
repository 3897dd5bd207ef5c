# shellcheck shell=bash
# Comes before each shell block of the manual. DOCS_STATE is a folder that lasts as long as the section, and
# DOCS_STATUSES lists the exit statuses that a command may have.
status=0
set -o pipefail
trap 'status=$?; [[ " $DOCS_STATUSES " == *" $status "* ]] || exit "$status"' ERR

# A reader gives `dtf serve` a terminal of its own. The test's time limit bounds the wait.
dtf() {
    if [[ $1 != serve || " $* " == *" --help "* ]]; then
        command dtf "$@"
        return
    fi
    local log
    log=$(mktemp "$DOCS_STATE/serve.XXXXXX")
    env dtf "$@" >>"$log" 2>&1 &
    until grep -q '^ready' "$log"; do
        kill -0 $! 2>/dev/null || break
        sleep 0.02
    done
    cat "$log"
    grep -q '^ready' "$log"
}

# shellcheck source=/dev/null
[[ ! -f $DOCS_STATE/exports ]] || source "$DOCS_STATE/exports"
trap 'export -p | grep -v " DOCS_STATUSES=" >"$DOCS_STATE/exports"' EXIT
