# shellcheck shell=sh
# Sourced by the scripts beside it, which set $root to the checkout.

venv="${root:?}/.venv"

fail() {
    echo "$1" >&2
    exit 1
}

is_new_enough() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

create_venv() {
    for python in python3 python python3.13 python3.12 python3.11 python3.14 python3.15; do
        if is_new_enough "$python"; then
            echo "Creating $venv" >&2
            "$python" -m venv --clear --without-pip "$venv" || fail "Could not create $venv: see the message above."
            return
        fi
    done
    fail "Wakeline needs Python 3.11 or newer, and there is none on PATH. Install one and run this again."
}

# Usage: prepare_venv [dev]
prepare_venv() {
    is_new_enough "$venv/bin/python" || create_venv
    # An editable install points at its checkout, so a moved one needs installing again.
    wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"
    case "$(cat "$venv/installed" 2>/dev/null)" in
        "$wanted dev" | "$wanted ${1-}") return ;;
    esac

    # Written back only on success, so that an interrupted install is repeated.
    rm -f "$venv/installed"
    echo "Installing Wakeline and its dependencies into $venv" >&2
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        "$venv/bin/python" -m ensurepip --default-pip >/dev/null ||
            fail "This Python cannot set up pip. On Debian or Ubuntu, install python3-venv and run this again."
    fi
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        -c constraints.txt -e ".${1:+[$1]}" >&2) ||
        fail "The install failed: see pip's message above. Run this again to retry, or delete $venv to start afresh."
    printf '%s\n' "$wanted ${1-}" >"$venv/installed"
}
