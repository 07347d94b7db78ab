# Sourced by the scripts beside it. $PYTHON picks the interpreter to test with.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
python=${PYTHON:-python3}
shared=$root/../shared

# The modules that training uses. A conformance check takes no submodule that is not named.
training_modules=(
    paddle.nn{,.Layer,.functional,.initializer,.utils}
    paddle.optimizer{,.lr}
    paddle.vision{,.datasets,.models,.ops,.transforms}
    paddle.{amp,callbacks,io,metric,quantization,regularizer}
)

# The checks are about what gets installed, so nothing may be imported from elsewhere.
unset PYTHONPATH PIRAGUA_AS_PADDLE

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

step() {
    printf '\n== %s (at %d s)\n' "$*" "$SECONDS"
}

# side_by_side FIRST SECOND: runs two functions at once, and prints the second's output at its end.
side_by_side() {
    "$2" >"$scratch/second.log" 2>&1 &
    local second=$! status=0
    "$1"
    wait "$second" || status=$?
    cat "$scratch/second.log"
    return "$status"
}

# make_venv FOLDER REQUIREMENT...
make_venv() {
    local folder=$1
    shift
    if command -v uv >/dev/null; then
        "$python" -m venv --clear --without-pip "$folder"
        # Tests start many Pythons, which are slow without bytecode.
        uv pip install --quiet --compile-bytecode --python "$folder/bin/python" "$@"
    else
        "$python" -m venv --clear "$folder"
        "$folder/bin/python" -m pip install --quiet "$@"
    fi
}

# add_to_venv FOLDER REQUIREMENT...
add_to_venv() {
    local folder=$1
    shift
    if command -v uv >/dev/null; then
        uv pip install --quiet --python "$folder/bin/python" "$@"
    else
        "$folder/bin/python" -m pip install --quiet "$@"
    fi
}

# check_install REQUIREMENT: it works with its declared dependencies alone, outside the checkout.
check_install() {
    make_venv "$scratch/user" "$1"
    (
        cd "$scratch"
        user/bin/piragua --version
        user/bin/piragua run "$root/.ci/check_install.py"
    )
}

# check_types CHECKER OPTION...: a user's script, against what `check_install` installed.
check_types() {
    cp "$root/.ci/typed_script.py" "$scratch"
    (cd "$scratch" && "$@" user/bin/python typed_script.py)
}
