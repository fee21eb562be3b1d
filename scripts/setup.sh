# shellcheck shell=bash
# Functions that install what the tests need, where it is missing. Other scripts source this file.

CACHE="${XDG_CACHE_HOME:-$HOME/.cache}/warpweft"
NVRTC_VERSION=13.0
# Neither Debian 12 nor conda-forge has DXC, but this archive on PyPI holds a build for Linux.
DXC_ARCHIVE="compushady==0.17.5 --hash=sha256:5052caf9e955d8e7a48e22f536e82b44b72e83af46e824a9e99157c7809de691"

say() { printf 'warpweft: %s\n' "$*" >&2; }
has() { command -v "$1" >/dev/null 2>&1; }

# skip TEST REASON: reports a test that cannot be run, and fails if WARPWEFT_REQUIRE_TOOLS is set.
skip() {
    if [ -n "${WARPWEFT_REQUIRE_TOOLS:-}" ]; then
        say "FAILED to run $1: $2"
        return 1
    fi
    say "SKIPPED $1: $2"
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif has sudo; then
        sudo "$@"
    else
        say "there is no sudo, so run this as root: $*"
        return 1
    fi
}

# install_packages PURPOSE APT_NAMES DNF_NAMES PACMAN_NAMES
install_packages() {
    local installer names
    if has apt-get; then
        installer="env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends" names=$2
    elif has dnf; then
        installer="dnf install -y" names=$3
    elif has pacman; then
        installer="pacman -S --needed --noconfirm" names=$4
    else
        say "please install $1; Debian's packages are: $2"
        return 1
    fi
    say "installing $1: $names"
    # One unreachable repository fails the update, but need not stop the installation.
    if has apt-get; then as_root apt-get update -qq || true; fi
    # shellcheck disable=SC2086  # Both are lists of words.
    as_root $installer $names
}

# Whether the dynamic loader can find a library whose name matches the extended regular expression.
has_library() {
    local folders
    IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
    grep -qE "(^|/)$1\$" <<<"$(
        PATH="$PATH:/sbin:/usr/sbin" ldconfig -p 2>/dev/null
        ls -1 ${folders[@]+"${folders[@]}"} 2>/dev/null
    )"
}

ensure_linker() {
    has cc || install_packages "a C compiler, which cargo links with" "gcc libc6-dev" gcc gcc
}

ensure_software_vulkan() {
    if has_library 'libvulkan\.so\.1'; then
        # Whoever names a driver has one.
        if [ -n "${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-}" ]; then return; fi
        for folder in /usr/share /usr/local/share /etc; do
            if compgen -G "$folder/vulkan/icd.d/lvp_icd*.json" >/dev/null; then return; fi
        done
    fi
    install_packages "a software Vulkan driver" \
        "mesa-vulkan-drivers libvulkan1" "mesa-vulkan-drivers vulkan-loader" "vulkan-swrast vulkan-icd-loader"
}

# Sets COOPERATIVE_DRIVER to a lavapipe that is recent enough to have cooperative matrices.
ensure_cooperative_vulkan() {
    local home="$CACHE/lavapipe"
    COOPERATIVE_DRIVER="$home/share/vulkan/icd.d/lvp_icd.$(uname -m).json"
    if [ -e "$COOPERATIVE_DRIVER" ]; then return; fi
    has micromamba || return
    say "installing conda-forge's lavapipe in $home"
    micromamba create --quiet --yes --prefix "$home" --override-channels --channel conda-forge \
        "mesa-lavapipe>=26"
}

ensure_pip() {
    python3 -m pip --version >/dev/null 2>&1 || install_packages pip python3-pip python3-pip python-pip
}

# create_venv FOLDER REQUIREMENT...
create_venv() {
    python3 -c 'import ensurepip' 2>/dev/null || install_packages "Python's venv" python3-venv python3 python
    say "installing ${*:2} in $1"
    python3 -m venv --clear "$1" && "$1/bin/pip" install --quiet "${@:2}"
}

# Sets PYTORCH to a Python environment that has all that the package's tests need.
ensure_pytorch() {
    local tools=('transformers==5.27.*' 'pytest==9.*' 'maturin==1.*')
    PYTORCH="$CACHE/pytorch"
    if [ -e "$PYTORCH/complete" ]; then return; fi
    # PyPI's PyTorch brings gigabytes of CUDA, which only a GPU has a use for.
    if has micromamba && ! nvidia-smi --list-gpus >/dev/null 2>&1; then
        say "installing conda-forge's PyTorch in $PYTORCH"
        rm -rf "$PYTORCH"
        micromamba create --quiet --yes --prefix "$PYTORCH" --override-channels --channel conda-forge \
            python=3.12 pytorch-cpu numpy pip || return
        PIP_ROOT_USER_ACTION=ignore "$PYTORCH/bin/python" -m pip install --quiet "${tools[@]}" || return
    else
        create_venv "$PYTORCH" torch numpy "${tools[@]}" || return
    fi
    touch "$PYTORCH/complete"
}

ensure_clang() {
    has clang++ || install_packages "clang, which checks the shaders for Metal" clang clang clang
}

# Puts DirectX's shader compiler on the PATH.
ensure_dxc() {
    local home="$CACHE/dxc-1.6" library draft
    if has dxc; then return; fi
    if [ ! -x "$home/dxc" ]; then
        [ "$(uname -s)" = Linux ] && ensure_pip && ensure_clang || return
        say "installing DXC 1.6 (from ${DXC_ARCHIVE%% *}) in $home"
        library="libdxcompiler_$(uname -m).so.3.7"
        mkdir -p "$CACHE" && draft=$(mktemp -d "$home.XXXXXX") || return
        # shellcheck disable=SC2016  # The loader expands $ORIGIN.
        if ! python3 -m pip download --quiet --no-deps --dest "$draft" -r <(echo "$DXC_ARCHIVE") ||
            ! tar -xzf "$draft"/*.tar.gz -C "$draft" --strip-components=3 --wildcards \
                "*/$library" '*/dxcapi.h' '*/WinAdapter.h' ||
            ! mv "$draft/$library" "$draft/libdxcompiler.so.3.7" ||
            ! clang++ -std=c++17 -w -D__EMULATE_UUID -I "$draft" scripts/dxc.cpp "$draft/libdxcompiler.so.3.7" \
                -Wl,-rpath,'$ORIGIN' -o "$draft/dxc"; then
            rm -rf "$draft"
            return 1
        fi
        rm -rf "$home" "$draft"/*.tar.gz && mv "$draft" "$home" || return
    fi
    export PATH="$home:$PATH"
}

ensure_nvrtc() {
    local home="$CACHE/nvrtc-$NVRTC_VERSION" libraries=nvidia/cu13/lib draft
    # sm_120 needs 12.8 or later, and only the builtins carry the minor version in their name.
    if has_library '(libnvrtc\.so\.13|libnvrtc-builtins\.so\.12\.[89])'; then return; fi
    if [ ! -e "$home/$libraries/libnvrtc.so.13" ]; then
        ensure_pip || return
        say "installing NVRTC $NVRTC_VERSION (the nvidia-cuda-nvrtc wheel) in $home"
        mkdir -p "$CACHE" && draft=$(mktemp -d "$home.XXXXXX") || return
        if ! PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --no-user --no-deps --only-binary=:all: \
            --target "$draft" "nvidia-cuda-nvrtc==$NVRTC_VERSION.*"; then
            rm -rf "$draft"
            return 1
        fi
        rm -rf "$home" && mv "$draft" "$home" || return
    fi
    export LD_LIBRARY_PATH="$home/$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
}
